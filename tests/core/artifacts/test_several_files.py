"""An artifact is every file that its route saved."""

import dataclasses

import pytest

from vitbench.core.artifacts.store import ArtifactStore
from vitbench.records.case import Case, Model, Reference, Source
from vitbench.records.manifest import ArtifactManifest, Hardware
from vitbench.records.target import Target
from vitbench.records.words import Precision
from vitbench.system import files

CASE = Case(Reference(Model("timm:a", Source.TIMM, "a"), "cpu", Precision.FLOAT32, 1, None), Target("fx"))


def put(store, main, *others):
    with store.writing():
        store.reference_folder(CASE.reference).mkdir(exist_ok=True)
        staged = store.stage()
        for name in (main, *others):
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_text("four")
        stamps = files.stamps_below(staged)
        manifest = ArtifactManifest("", "", "", Hardware((), None), (), main, stamps.pop(main), companions=stamps)
        store.put_artifact(CASE, manifest, staged)
    return store.artifact(CASE)


def test_all_files_count_and_those_of_an_earlier_export_go(tmp_path):
    store = ArtifactStore(tmp_path)
    folder = store.case_folder(CASE)
    assert put(store, "model", "weights", "parts/a", "parts/deeper/b").bytes == 16
    later = put(store, "parts/model", "weights/c")
    assert {*files.stamps_below(folder)} == {"manifest.json", "parts/model", "weights/c"}
    assert all(files.stamp(folder / name) == stamp for name, stamp in later.stamps.items())


@pytest.mark.parametrize("name", ["../other", "/other", "a/../../other", "."])
def test_a_manifest_that_names_a_file_outside_its_folder_is_not_read(tmp_path, name):
    store = ArtifactStore(tmp_path)
    manifest = put(store, "model")
    outside = dataclasses.replace(manifest, companions={name: manifest.stamp})
    files.write_record(store.case_folder(CASE) / "manifest.json", outside)
    assert store.artifact(CASE) is None
