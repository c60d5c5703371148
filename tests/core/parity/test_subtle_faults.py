"""Wrong files that a loose check passes, and the right ones that look like them."""

import pytest

from driving import kinds, message, table

MIXED = {"Detector": "float16", "Masked": "float32", "LoudToken": "bfloat16", "Probabilities": "float16"}
SCRIPTED = ["ZeroesItsInput", "ReturnsItsInput", "DropsACopy", "FillsABuffer", "WrongOnce", "DividesByContrast"]
TRACED = ["Standardises", "TakesEitherRange", "frames", "on_tokens"]


@pytest.fixture(scope="module")
def ran(shared_project):
    suite = [
        table(
            f"subtle.py:{name}",
            format="torchscript:script",
            precision=precision,
            model_kwargs={"share": share},
            batch=8,
        )
        for name, precision in MIXED.items()
        for share in (1.0, 0.5)
    ]
    suite += [table(f"subtle.py:{name}", format="torchscript:script") for name in SCRIPTED]
    suite += [table(f"subtle.py:{name}", format="torchscript:trace") for name in TRACED]
    assert (exported := shared_project.export_suite("".join(suite))).code == 0, exported.out + exported.err
    return shared_project.check_parity()


def artifact(ran, name):
    return ran.case(f":{name}/torchscript")


@pytest.mark.parametrize("name", MIXED)
def test_large_values_hide_no_small_ones(ran, name):
    cases = [case for case in ran.result["cases"] if f":{name}/torchscript" in case["id"]]
    assert {case["options"]: case["verdict"] for case in cases} == {"share=1.0": "ok", "share=0.5": "broken"}


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("ZeroesItsInput", "changes_input", "eager leaves alone"),
        ("DropsACopy", "reuses_output", "output '1' is a view of its input"),
        ("FillsABuffer", "reuses_output", "A later call overwrites"),
        ("WrongOnce", "wrong_output", "another answer in 1 of those calls"),
        ("Standardises", "wrong_output", "Wrong on a flat image, a black image:"),
        ("frames", "wrong_output", "a dark image"),
    ],
)
def test_it_is_broken_and_says_how(ran, name, kind, words):
    case = artifact(ran, name)
    assert case["verdict"] == "broken", case["findings"]
    assert words in message(case, kind), case["findings"]


def test_what_eager_does_too_is_right(ran):
    assert artifact(ran, "ReturnsItsInput")["verdict"] == "ok"


def test_an_image_on_which_eager_is_not_finite_is_left_out_and_named(ran):
    case = artifact(ran, "DividesByContrast")
    assert case["verdict"] == "ok"
    assert case["parity"]["images"] == 18
    assert "Does not apply: a flat image, a black image (eager's own answer is not finite)." in ran.out


def test_pixels_of_another_range_are_a_hazard(ran):
    case = artifact(ran, "TakesEitherRange")
    assert case["verdict"] == "ok"
    assert "with no error, for pixels of 0 to 255" in message(case, "hazard")
    assert "hazard" not in kinds(artifact(ran, "ReturnsItsInput"))


def test_inputs_that_cannot_be_varied_are_said_to_be(ran):
    case = artifact(ran, "on_tokens")
    assert case["verdict"] == "ok" and "no input looks like an image" in [item["reason"] for item in case["checks"]]
