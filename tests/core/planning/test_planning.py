"""Specs, flags and suites, to cases."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.selection import parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.core.planning.suites import load_suite
from vitbench.records.errors import UsageError

SUITE = """\
precision = ["float16"]
batch = [1, 64]
margin = 7

[[models]]
model = "timm:vit_a"
min_speedup = { aoti = 1.0 }
margin = 3

[[models]]
model = "hf:google/vit-b"
batch = 2
format = ["torchscript:script", "aoti"]
expect = { "torchscript:script" = "broken" }
"""


def planned(*models, suite=None, gpu=False, **flags):
    request = Request(tuple(map(parse_model, models)), suite and load_suite(str(suite)), parse_selection(flags))
    cases = plan_cases(request, lambda device: ("cuda" if gpu else "cpu") if device == "auto" else device)
    return {case.id(case.reference.size or (224, 224)): case for case in cases}


@pytest.fixture
def suite(tmp_path):
    def write(text=SUITE, encoding="utf-8"):
        (tmp_path / "suite.toml").write_bytes(text.encode(encoding))
        return tmp_path / "suite.toml"

    return write


def test_with_no_model_the_suite_is_the_devices():
    assert [id for id in planned() if "/aoti/" in id] == [
        "timm:vit_tiny_patch16_224/aoti/cpu/float32/b1/224x224",
        "torchvision:vit_b_32/aoti/cpu/float32/b1/224x224",
    ]
    assert [id for id in planned(gpu=True) if "/eager/" in id] == [
        "timm:vit_base_patch16_224/eager/cuda/float16/b1/224x224",
        "timm:vit_base_patch16_224/eager/cuda/float16/b64/224x224",
        "torchvision:vit_b_32/eager/cuda/float16/b1/224x224",
        "torchvision:vit_b_32/eager/cuda/float16/b64/224x224",
        "timm:vit_base_patch16_224/eager/cuda/float32/b1/224x224",
    ]


def test_eager_is_always_planned_and_a_pinned_route_is_in_the_id():
    assert list(planned("vit_a", format=["fx:export"], size=["192x256"], device="cuda:1")) == [
        "timm:vit_a/eager/cuda:1/float16/b1/192x256",
        "timm:vit_a/fx:export/cuda:1/float16/b1/192x256",
    ]


def test_the_digest_in_an_id_never_changes():
    assert next(iter(planned("vit_a", model_kwargs=["depth=2"], dynamic=["batch"]))).endswith("/224x224/3d088c9e")


def test_a_table_overrides_the_top_level_and_flags_override_both(suite):
    cases = planned(suite=suite())
    aoti = cases["timm:vit_a/aoti/cpu/float16/b64/224x224"]
    script = cases["hf:google/vit-b/torchscript:script/cpu/float16/b2/224x224"]
    assert len(cases) == 11
    assert aoti.margin_percent == 3
    assert aoti.min_speedup == 1.0
    assert not aoti.asked_by_name
    assert script.margin_percent == 7
    assert script.expected == "broken"
    assert script.asked_by_name
    assert {case.reference.batch for case in planned(suite=suite(), batch=["5,6", "7"]).values()} == {5, 6, 7}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SUITE.replace("\n", "\r\n"),
        SUITE.replace("float16", " Float16 ").replace("timm:", "TIMM: ").replace("aoti", "AOTI"),
        SUITE.replace("min_speedup", "Min-Speedup").replace("[1, 64]", '"1, 64"').replace("= 7", '= "7%"'),
    ],
)
def test_a_suite_as_people_type_it_plans_the_same(suite, text):
    assert planned(suite=suite(text)) == planned(suite=suite())


def test_a_suites_paths_are_found_beside_it(suite, tmp_path):
    (tmp_path / "mine.py").touch()
    case = next(iter(planned(suite=suite('[[models]]\nmodel = "mine.py:make"')).values()))
    assert case.reference.model.spec == "mine.py:make"
    assert case.reference.model.location == str(tmp_path / "mine.py")


def test_kwargs_are_literals_or_else_text_and_are_not_split_at_commas():
    kwargs = parse_selection({"model_kwargs": ["a=(1,2)", "b=avg,max", "c=1e-6", "d=None", "e=false"]}).model_kwargs
    assert kwargs == {"a": "(1, 2)", "b": "'avg,max'", "c": "1e-06", "d": "None", "e": "False"}


@pytest.mark.parametrize(("batch", "promised"), [("1", (1, 8)), ("64", (1, 64))])
def test_a_bare_dynamic_batch_goes_from_1_to_at_least_8(batch, promised):
    assert next(iter(planned("vit_a", dynamic=["batch"], batch=[batch]).values())).reference.dynamic.batch == promised


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("batchs = 1", "Unknown key 'batchs'. Did you mean batch"),
        ('[[models]]\nmodel = "a"\nprecison = "x"', "number 1: Unknown key 'precison'. Did you mean precision"),
        ("batch = 0", "Bad batch: '0' is not a whole number from 1"),
        ("batch = 1.5", "not a whole number"),
        ("batch = []", "empty"),
        ("batch = 1\nBatch = 2", "twice"),
        ('format = "aoti:trace"', "aoti has no route 'trace'"),
        ('expect = "broken"', "not a table"),
        ('models = ["a"]\nformat = "fx"\nmin_speedup = { aoti = 1 }', "names aoti, which matches no case"),
        ('[[models]]\nmodel = "a"\nmin_speedup = { "fx:export" = 1 }', "names fx:export, which matches no case"),
        ('models = ["a"]\nmin_speedup = { eager = 1 }', "names eager, which matches no case"),
        ("margin = nan", "not a number"),
        ("mean = [123.7, 116.3, 103.5]", "on a scale of 0 to 1"),
        ('weights = "gone.pth"', "no file gone.pth"),
        ("batch = ", "not valid TOML"),
        ("[[models]]\nbatch = 1", "names no model"),
        ("", "no models"),
        ('models = ["a"]\nbatch = 4\ndynamic = "batch=1:2"', "outside --dynamic"),
        ('models = ["a"]\nbatch = 60000', "limit of 2^30"),
        (f'models = ["a"]\nbatch = {[*range(1, 200)]}\nsize = {[*range(1, 200)]}', "limit is 10,000"),
        ("#" * (1 << 21), "larger than a suite may be"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_suite_is_refused_with_its_cause(suite, text, words):
    with pytest.raises(UsageError) as refusal:
        planned(suite=suite(text))
    assert words in str(refusal.value)


def test_a_limit_may_be_idle_where_flags_narrow_the_suite_or_it_is_one_number(suite):
    assert len(planned(suite=suite(), format=["fx"])) == 6
    assert len(planned(suite=suite('models = ["a"]\nformat = "fx"\nmin_speedup = 1'))) == 2


def test_a_suite_in_utf_16_says_how_to_save_it(suite):
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        planned(suite=suite(encoding="utf-16"))


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["aoti", "fx:export", "x"]), inner),
    max_leaves=4,
)
KEYS = "format device precision batch size dynamic inputs pretrained weights model_kwargs min_speedup margin expect"
KEYS += " mean std crop_pct crop_mode interpolation preprocessing allow"


@pytest.mark.parametrize("key", KEYS.split())
@given(value=VALUES)
def test_any_value_is_parsed_or_refused_by_its_key(key, value):
    try:
        assert getattr(parse_selection({key: value}), key) is not None
    except UsageError as error:
        assert str(error).startswith(f"Bad {key.replace('_', '-')}: ")


@given(st.text(alphabet="timhf:/.py_ -T0", max_size=14))
def test_a_spec_is_refused_or_is_its_own_normal_form(text):
    try:
        model = parse_model(text)
    except UsageError as error:
        assert "names no model" in str(error) or "no file" in str(error)
    else:
        assert parse_model(model.spec) == model
