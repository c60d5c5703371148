"""One --dynamic range is one file, and each batch and size in it is a row of its own."""

import pytest

from driving import message, table
from vitbench.core.artifacts.references import sharing_files
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.selection import parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.records.manifest import ReferenceManifest, Stamp

SMALL_TIMM = {"depth": 1, "embed_dim": 24, "num_classes": 10, "dynamic_img_size": True}
SUITE = "".join(
    [
        table("tiny.py:vit", format="torchscript", dynamic="batch=1:8", batch=[1, 8]),
        table(
            "timm:vit_tiny_patch16_224",
            format="torchscript",
            dynamic="size=32:64",
            size=[32, 48],
            model_kwargs=SMALL_TIMM,
        ),
        table("shapes.py:FixesItsSize", format="torchscript:trace", dynamic="size=32:48", size=[32, 48]),
    ]
)


def planned(**flags):
    request = Request((parse_model("timm:vit"),), None, parse_selection({"format": "fx", **flags}))
    return [case for case in plan_cases(request, lambda _: "cpu") if not case.is_eager]


def manifest(weights):
    return ReferenceManifest("", (8, 8), None, files={"weights.pt": Stamp(1, 1, weights)} if weights else {})


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ({"batch": "1,4,8"}, 3),
        ({"batch": "1,4,8", "dynamic": "batch=1:8"}, 1),
        ({"batch": "1,32", "dynamic": "batch"}, 1),
        ({"batch": "1,4", "size": "32,64", "dynamic": "batch"}, 2),
        ({"batch": "1,4", "size": "32,64", "dynamic": "size"}, 2),
        ({"batch": "1,4", "size": "32,64", "dynamic": "batch,size"}, 1),
        ({"batch": "1,4", "precision": "float32,tf32", "dynamic": "batch"}, 2),
    ],
)
def test_only_what_a_range_leaves_free_shares_a_file(flags, files):
    cases = planned(**flags)
    shared = sharing_files(cases, {case.reference: manifest("same") for case in cases})
    assert len({case.exported_from for case in shared}) == files


def test_a_case_has_the_id_that_it_has_alone():
    together = planned(batch="1,4", size="32,64", dynamic="batch=1:8,size=32:64")[-1]
    (alone,) = planned(batch="4", size="64", dynamic="batch=1:8,size=32:64")
    assert together.id((64, 64)) == alone.id((64, 64))


def test_a_reference_that_failed_or_holds_other_weights_shares_no_file():
    cases = planned(batch="1,2,3,4", dynamic="batch")
    manifests = {case.reference: manifest(each) for case, each in zip(cases, [None, "a", "b", "a"], strict=True)}
    assert [case.exported_from.batch for case in sharing_files(cases, manifests)] == [1, 2, 3, 2]


@pytest.fixture(scope="module")
def ran(shared_project):
    exported = shared_project.export_suite(SUITE)
    assert "3 saved, 3 shared" in exported.out, exported.out + exported.err
    return shared_project.check_parity()


@pytest.mark.parametrize("parts", [("tiny.py", "/b1/", "/b8/"), ("timm:", "/32x32", "/48x48")])
def test_one_file_is_right_at_each_batch_and_size(ran, parts):
    first, second = (ran.case(parts[0], "/torchscript/", part) for part in parts[1:])
    assert first["verdict"] == "ok"
    assert second["verdict"] == "ok"
    assert first["artifact"] == second["artifact"]
    assert first["sha256"] == second["sha256"]


@pytest.mark.thorough
def test_explain_exports_again_at_the_size_that_the_shared_file_was_traced_at(ran, shared_project):
    case = ran.case("FixesItsSize/torchscript", "/48x48")
    assert case["verdict"] == "broken"
    assert "Right at 32x32" in message(ran.case("FixesItsSize/torchscript", "/32x32"), "wrong_output")
    told = shared_project("explain", case["id"], "--json", "out.json", "--repro", "repro.py")
    assert told.result["first_difference"] is not None
    assert "It was run, and fails" in told.out
