"""Precisions, dynamic shapes, hazards and structures, through real exports."""

import pytest

from driving import kinds, message, table

SUITE = "".join(
    [
        table("tiny.py:vit", format=["torchscript"], precision=["tf32", "float16", "bfloat16"], batch=3),
        table("shapes.py:AnySize", dynamic=["batch", "size"]),
        table("shapes.py:FixesItsSize", format=["torchscript:trace", "fx:export"], dynamic="size"),
        table("shapes.py:FixesItsSize", format="torchscript:trace", batch=2),
        table("shapes.py:FixesItsBatch", format="fx:export", dynamic="batch"),
        table("shapes.py:Einops", format="torchscript"),
        table("shapes.py:Labelled", format=["torchscript:script", "torchscript:fx", "fx", "fx:pickle"]),
        table("shapes.py:Labelled", format="torchscript:freeze"),
        table("shapes.py:mixed", batch=2),
        table("shapes.py:ignores_the_batch", format="torchscript"),
    ]
)


@pytest.fixture(scope="module")
def ran(shared_project):
    exported = shared_project.export_suite(SUITE)
    assert exported.code == 0, exported.err
    return shared_project.check_parity()


@pytest.mark.parametrize(("precision", "floor"), [("tf32", 2e-3), ("float16", 2e-3), ("bfloat16", 1.6e-2)])
def test_a_right_export_is_ok_in_every_precision(ran, precision, floor):
    case = ran.case("vit/torchscript", f"/{precision}/b3/32x32")
    assert case["verdict"] == "ok"
    assert max(floor, case["parity"]["eager_error"]) < case["parity"]["allowed"] < 8 * floor


@pytest.mark.parametrize("format", ["torchscript", "fx", "aoti"])
def test_a_promise_that_is_kept_is_ok(ran, format):
    assert ran.case(f"AnySize/{format}/")["verdict"] == "ok"


def test_a_trace_that_fixes_its_size_says_which_sizes_pass_and_which_fail(ran):
    case = ran.case("FixesItsSize/torchscript", "/b1/")
    wrong, right = message(case, "wrong_output").split("Right at")
    assert case["verdict"] == "broken"
    assert "64x64" in wrong
    assert "16x64" in wrong
    assert "32x32" in right


def test_a_dimension_that_export_refuses_is_named(ran):
    case = ran.case("FixesItsSize/fx")
    assert case["verdict"] == "broken"
    assert "refuses that width" in message(case, "wrong_output")
    assert "fixes the batch at 2" in message(ran.case("FixesItsBatch/fx"), "export_failed")


def test_outside_the_promise_the_same_trace_is_a_hazard_and_no_fault(ran):
    case = ran.case("FixesItsSize/torchscript", "/b2/")
    assert case["verdict"] == "ok"
    assert "with no error, for 48x48, 16x64. It is right on batch 1" in message(case, "hazard")


def test_aoti_takes_another_layout_silently(ran):
    assert (
        "channels_last" in message(ran.case("AnySize/aoti"), "hazard").partition("with no error, for")[2].split(". ")[0]
    )


def test_a_fallback_points_at_the_models_call_and_not_into_einops(ran):
    case = ran.case("Einops/torchscript")
    assert case["verdict"] == "ok"
    assert case["route"] == "trace"
    assert "patches = einops.rearrange(" in message(case, "fallback").partition("at shapes.py:")[2]


@pytest.mark.parametrize(
    "case",
    [
        *(f"Labelled/{format}/" for format in ("torchscript:script", "torchscript:fx", "fx", "fx:pickle")),
        "Labelled/torchscript:freeze/",
        *(f"mixed/{format}/" for format in ("torchscript", "fx", "aoti")),
    ],
)
def test_inputs_and_outputs_may_be_nested_and_mixed(ran, case):
    assert ran.case(case)["verdict"] == "ok"
    assert "blind_output" not in kinds(ran.case(case))


def test_inputs_that_ignore_the_batch_set_the_size(ran):
    assert ran.case("ignores_the_batch/torchscript", "/b1/32x32")["verdict"] == "ok"


def test_an_artifact_is_a_plain_file_that_returns_tuples(ran, shared_project):
    file = f"artifacts/{ran.case('Labelled/fx:pickle')['artifact']}"
    code = (
        "import pickle, sys, torch\n"
        "module = pickle.loads(pickle.dumps(torch.load(sys.argv[1], weights_only=False)))\n"
        "print([tuple(t.shape) for t in module(torch.zeros(1, 3, 32, 32))], 'vitbench' in sys.modules)"
    )
    assert shared_project.python("-I", "-c", code, file).stdout == "[(1, 10), (1,)] False\n"
