"""Validation sets as people save them, and the order of their classes."""

import contextlib

import numpy as np
import pytest
from PIL import Image

from vitbench.core.accuracy.worker import kept_scores, validation_set
from vitbench.core.accuracy.worker.class_order import best_class_order, class_orders
from vitbench.core.accuracy.worker.validation import _unlike
from vitbench.core.accuracy.worker.validation_set import ValidationSet
from vitbench.records.errors import UsageError


@pytest.fixture
def listed(tmp_path):
    for name in ("cat/a 1.jpg", "dog/B.PNG", "dog/.hidden.jpg", "dog/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(text=None):
        if text is not None:
            (tmp_path / "set.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        found = validation_set.read(str(tmp_path / "set.csv" if text is not None else tmp_path))
        return [
            (file.removeprefix(f"{tmp_path}/"), label) for file, label in zip(found.files, found.labels, strict=True)
        ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        None,
        "cat/a 1.jpg,cat\ndog/B.PNG,dog",
        "\ufeffPath , LABEL\r\n cat/a 1.jpg , cat\r\n\r\ndog\\B.PNG,dog\r\n,\r\n",
        'label;filename\rcat;"cat/a 1.jpg"\rdog;./dog/B.PNG\r',
        "cat\tcat/a 1.jpg\ndog\tdog/B.PNG\n",
        ",image_id,image_path,class\n0,7,cat/a 1.jpg,cat\n1,8,dog/B.PNG,dog\n",
        "sep=;\r\npath;label\r\ncat/a 1.jpg;cat\r\ndog/B.PNG;dog\r\n",
        "My pets\npath,label\ncat/a 1.jpg,cat\ndog/B.PNG,dog",
        "Pets, as of May;\n\nfile;label\ncat/a 1.jpg;cat\ndog/B.PNG;dog",
        "My pets,\ncat/a 1.jpg,cat\ndog/B.PNG,dog",
        "id,filename,label\n1,cat/a 1.jpg,cat\n2,dog/B.PNG,dog",
        "path,class_name,class_id\ncat/a 1.jpg,x,cat\ndog/B.PNG,y,dog",
        "path,x,y,label\ncat/a 1.jpg,1,2,cat\ndog/B.PNG,3,4,dog",
        "Bild,Tier\ncat/a 1.jpg,cat\ndog/B.PNG,dog\n",
    ],
)
def test_a_folder_and_every_spelling_of_its_csv_are_the_same_set(listed, text):
    assert listed(text) == [("cat/a 1.jpg", "cat"), ("dog/B.PNG", "dog")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ("path,label\n", "has no images"),
        ("cat/gone.jpg,cat", "1 files that are not there"),
        ("cat/a 1.jpg,cat\n./cat/a 1.jpg,dog", "more than once"),
        ("cat/a 1.jpg,cat\ndog/B.PNG,dog,big", "line 2"),
        ("\nsep=,\ncat/a 1.jpg,cat\ndog/B.PNG,dog,big", "line 4"),
        ("path,x,y,species\ncat/a 1.jpg,3,4,cat", "Name one `path` and one `label`"),
        ("cat/mistyped,cat\ndog/B.PNG,dog", "Name one|not there"),
        ("path,label,class\ncat/a 1.jpg,0,cat", "Name one `path` and one `label`"),
        ("cat/a 1.jpg,cat".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_csv_that_cannot_be_read_says_why(listed, text, said):
    with pytest.raises(UsageError, match=said):
        listed(text)


def test_a_set_past_the_limit_is_refused(listed, monkeypatch):
    monkeypatch.setattr(validation_set, "MOST_IMAGES", 1)
    with pytest.raises(UsageError, match="the limit"):
        listed()


IMAGENET = ["tench, Tinca tinca", *map("class {}".format, range(998)), "toilet tissue"]


def order(labels, names, classes=3, in_folders=True):
    images = ValidationSet("val", [f"{each}.png" for each in labels], labels, sorted(labels) if in_folders else ())
    return [class_orders(images, names, classes)[0].indexes[label] for label in labels]


def test_labels_go_by_the_models_names_and_else_by_torchvisions_order():
    assert order(["Sea_Lion", "ant"], ["sea lion", "bee", "ant, emmet"]) == [0, 2]
    assert order(["cafe\u0301", "ant"], ["caf\u00e9", "bee", "ant"]) == [0, 2]  # As macOS spells a folder.
    assert order(["n01440764", "n15075141"], IMAGENET, 1000) == [0, 999]
    assert order(["2", "10", "1"], None) == [2, 1, 0]
    assert order(["2", "0.0"], None, in_folders=False) == [2, 0]
    assert order(["Dog", "cat", "dog", "emu"], None, in_folders=False) == [1, 0, 1, 2]
    assert order(["b", "a", "c"], ["c", "a"]) == [1, 0, 2]  # The names are of a head that was replaced.


@pytest.mark.parametrize(
    ("labels", "names", "said"),
    [
        (["ant", "bees", "cow"], ["cow", "bee", "ant"], "'bees' names no one class"),
        (["ant", "bee"], None, "order is unknown"),
        (["-1", "1", "0"], None, "may stand for a class or for no label"),
        (["-1", "1", "0"], ["0", "1", "2"], "'-1' names no one class"),
        (["0", "3"], None, "classes are 0 to 2"),
        (["ant", ""], None, "no label"),
    ],
)
def test_labels_whose_classes_cannot_be_told_are_refused(labels, names, said):
    with pytest.raises(UsageError, match=said):
        order(labels, names, in_folders=False)


def test_eagers_scores_are_kept_until_an_image_or_a_label_changes(tmp_path):
    (tmp_path / "a.png").write_text("1")

    def folder(label="cat"):
        return kept_scores.folder_for(str(tmp_path), ValidationSet("val", [str(tmp_path / "a.png")], [label]), "key")

    kept_scores.write(first := folder(), np.arange(3))
    assert kept_scores.read(folder()).tolist() == [0, 1, 2]
    assert kept_scores.read(folder("dog")) is None
    (tmp_path / "a.png").write_text("22")
    assert folder() != first


def test_a_copy_of_an_image_that_a_file_was_made_with_does_not_judge_it(tmp_path):
    for name, content in (("a.png", "1"), ("b.png", "2"), ("copy.png", "1")):
        (tmp_path / name).write_text(content)
    files = [str(tmp_path / name) for name in ("a.png", "b.png")]

    assert list(_unlike(files, [str(tmp_path / "copy.png"), "images.npy[0]"])) == [False, True]


def read_by_eager(labels, tops, classes, in_folders=True):
    images = ValidationSet("val", labels, labels, sorted(set(labels)) if in_folders else ())
    order, doubt = best_class_order(class_orders(images, None, classes), labels, np.array(tops))
    return [order.indexes[label] for label in labels], doubt


NUMBERS = [*range(12)] * 5
AS_TEXT = [sorted(map(str, range(12))).index(str(number)) for number in NUMBERS]


@pytest.mark.parametrize(
    ("labels", "tops", "classes", "in_folders"),
    [
        (NUMBERS, NUMBERS, 12, True),
        (NUMBERS, AS_TEXT, 12, True),
        ([number + 1 for number in NUMBERS], NUMBERS, 12, True),
        ([number + 1 for number in NUMBERS], NUMBERS, 13, False),
        ([number + 1 for number in NUMBERS], [number + 1 for number in NUMBERS], 13, False),
    ],
    ids=["by number", "as text", "folders from 1", "from 1 without the last class", "from 0 without the first class"],
)
def test_eagers_answers_tell_how_numbered_labels_are_meant(labels, tops, classes, in_folders):
    assert read_by_eager([*map(str, labels)], tops, classes, in_folders) == (tops, None)


def test_where_they_do_not_tell_both_readings_are_named():
    assert "sorted order" in (doubt := read_by_eager([*map(str, NUMBERS)], [0] * 60, 12)[1])
    assert "by their numbers" in doubt


def test_an_order_that_eager_contradicts_is_in_doubt_and_a_weak_model_is_not():
    labels = [*"abcd"] * 10
    assert "'c' as class 3" in read_by_eager(labels, [0, 1, 3, 2] * 10, 4)[1]
    assert read_by_eager(labels, [0, 1, 3, 3] * 10, 4)[1] is None


@pytest.mark.parametrize(("peaks", "is_refused"), [([4095, 3000], True), ([1023], True), ([3000, 60_000], False)])
def test_sixteen_bit_files_that_may_hold_fewer_bits_are_not_read_as_dark(tmp_path, peaks, is_refused):
    (tmp_path / "cat").mkdir()
    for peak in peaks:
        Image.fromarray(np.full((4, 4), peak, np.uint16)).save(tmp_path / "cat" / f"{peak}.png")
    with pytest.raises(UsageError, match="bits, or be very dark") if is_refused else contextlib.nullcontext():
        assert len(validation_set.read(str(tmp_path)).files) == len(peaks)
