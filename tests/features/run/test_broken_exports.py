"""Planted faults, through real exports and the real runner."""

import pytest

from driving import kinds, message, table

SUITE = "".join(
    [
        table("faults.py:slightly_off", format=["torchscript", "torchscript:trace", "fx", "fx:export", "aoti"]),
        table("faults.py:Unexportable"),
        table("faults.py:Constant", format=["torchscript", "fx"]),
        table("faults.py:Raises"),
        table("faults.py:Crashes"),
        table("faults.py:Random", format="torchscript"),
        table("faults.py:Overflows", format="torchscript", precision="float16"),
        table("faults.py:Stateful", format=["torchscript", "torchscript:trace"]),
        table("faults.py:Drifts", format="torchscript"),
        table("faults.py:RaisesLater", format="torchscript"),
        table("faults.py:Widens", format="torchscript", precision="float16"),
        table("faults.py:FewBadValues", format="torchscript", precision="float16"),
        table("faults.py:Branches", format=["torchscript:trace", "fx:symbolic_trace"], expect={"fx": "broken"}),
        table("faults.py:needs_operator", format="torchscript"),
        table("faults.py:WritesItsInput", format="torchscript"),
        table("faults.py:OnlyFloat32", format="torchscript"),
    ]
)


@pytest.fixture(scope="module")
def ran(shared_project):
    exported = shared_project.export_suite(SUITE)
    assert exported.code == 0, exported.err
    return shared_project.check_parity()


def test_a_broken_case_exits_1(ran):
    assert ran.code == 1


@pytest.mark.parametrize("format", ["torchscript", "torchscript:trace", "fx", "fx:export", "aoti"])
def test_an_export_that_computes_something_slightly_different_is_broken(ran, format):
    case = ran.case(f"slightly_off/{format}/")
    assert case["verdict"] == "broken"
    assert kinds(case) - {"removed_api"} == {"wrong_output"}
    assert case["parity"]["allowed"] < case["parity"]["error"] < 1e-3
    assert len(case["attempts"]) == 1, "a wrong answer is no reason to fall back"
    assert ran.case("slightly_off/eager")["verdict"] == "ok"


@pytest.mark.parametrize(("format", "routes"), [("torchscript", 2), ("fx", 3), ("aoti", 2)])
def test_a_model_that_no_route_can_save_is_broken_with_its_own_line(ran, format, routes):
    case = ran.case(f"Unexportable/{format}/")
    assert case["verdict"] == "broken"
    assert case["artifact"] is None
    assert len(case["attempts"]) == routes
    said = "\n".join(finding["message"] for finding in case["findings"])
    assert "at faults.py:" in said
    assert "ThroughNumpy.apply(logits)" in said or "x.numpy()" in said


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("Constant", "blind_output"),
        ("Raises/", "eager_failed"),
        ("Crashes", "crashed"),
        ("Random", "unrepeatable"),
        ("Overflows", "eager_nonfinite"),
    ],
)
def test_a_check_that_could_not_fail_is_unverifiable_and_says_why(ran, model, kind):
    cases = [case for case in ran.result["cases"] if model in case["id"]]
    assert len(cases) > 1
    assert {(case["verdict"], kind in kinds(case)) for case in cases} == {("unverifiable", True)}


def test_a_models_words_are_printed_as_they_are_with_its_line(ran):
    assert "ValueError: [bold]no[/bold] good" in ran.out
    assert "faults.py:" in message(ran.case("Raises/eager"), "eager_failed")


@pytest.mark.parametrize("format", ["eager", "torchscript", "torchscript:trace"])
def test_a_model_with_state_is_held_against_eagers_first_calls(ran, format):
    case = ran.case(f"Stateful/{format}/")
    assert case["verdict"] == "ok"
    assert "stateful" in kinds(case)


@pytest.mark.parametrize(
    ("case", "kind", "words"),
    [
        ("Drifts/torchscript", "wrong_output", "Right on its first call, and wrong after warm-up"),
        ("RaisesLater/torchscript", "call_failed", "the cache is full"),
        ("Widens/torchscript", "wrong_output", "is float32, where eager's is float16"),
        ("FewBadValues/torchscript", "wrong_output", "rounding noise"),
        ("Branches/torchscript", "wrong_output", "of 20 probes"),
        ("needs_operator/torchscript", "load_failed", "torchvision::roi_align"),
    ],
)
def test_a_fault_that_people_have_met_is_broken_and_named(ran, case, kind, words):
    assert ran.case(case)["verdict"] == "broken"
    assert words in message(ran.case(case), kind)


def test_a_few_bad_values_are_caught_though_the_images_error_passes(ran):
    parity = ran.case("FewBadValues/torchscript")["parity"]
    assert parity["error"] < parity["allowed"]
    assert parity["share_of_limit"] > 1


def test_a_model_may_write_to_its_input(ran):
    assert ran.case("WritesItsInput/torchscript")["verdict"] == "ok"


def test_a_model_that_cannot_run_in_float64_is_held_against_float32(ran):
    case = ran.case("OnlyFloat32/torchscript")
    assert case["verdict"] == "ok"
    assert "float32_truth" in kinds(case)


def test_an_expected_failure_is_shown_and_fails_nothing(ran, shared_project):
    picked = shared_project.check_parity("-k", "Branches/fx")
    assert picked.code == 0
    assert picked.case("/fx")["verdict"] == "broken"
    assert "broken (expected)" in picked.out


@pytest.mark.parametrize("format", ["torchscript", "fx", pytest.param("aoti", marks=pytest.mark.thorough)])
def test_explain_names_the_module_that_was_planted_and_its_script_shows_the_fault(ran, shared_project, format):
    explained = shared_project("explain", f"slightly_off/{format}/", "--json", "out.json", "--repro", "repro.py")
    assert "It was run, and fails: call 0: the output is" in explained.out
    assert explained.code == 1
    assert explained.result["first_difference"] == "blocks.1.mlp"
    assert not any(layer["differs"] for layer in explained.result["layers"] if layer["module"].startswith("blocks.0"))


@pytest.mark.thorough
def test_a_repro_fails_without_vitbench_until_the_model_is_mended(ran, shared_project):
    shared_project("explain", "slightly_off/torchscript/", "--repro", "repro.py")
    assert "vitbench" not in (shared_project.folder / "repro.py").read_text()
    failing = shared_project.python("repro.py")
    assert failing.returncode == 1
    assert "as far off as" in failing.stderr
    assert "Traceback" not in failing.stderr

    source = shared_project.folder / "faults.py"
    faulty = source.read_text()
    source.write_text(faulty.replace('"tanh" if', '"none" if'))
    try:
        assert shared_project.python("-B", "repro.py").stdout.startswith("ok")
        explained = shared_project("explain", "slightly_off/torchscript/", "--json", "out.json", "--repro", "repro.py")
        assert explained.result["first_difference"] is None
        assert "vanishes" in explained.out
        missing = shared_project.python("-B", "repro.py")  # The stored file is still broken.
        assert missing.returncode == 2
        assert missing.stdout == ""
        assert "cannot show this fault" in explained.out
    finally:
        source.write_text(faulty)


def test_explain_gives_a_failed_exports_line_and_remedy(ran, shared_project):
    explained = shared_project("explain", "Branches/fx")
    assert "x.mean() > -0.3" in explained.out
    assert "torch.fx.wrap" in explained.out
