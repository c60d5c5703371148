"""The models of the `pitfalls` suite, shrunk. AOTI is left to the suite itself, for its compiles are long."""

import pytest

from driving import message, table

HF = {"num_hidden_layers": 1, "image_size": 32}
NAVIT = {"image_size": 64, "patch_size": 16, "dim": 32, "depth": 1, "heads": 2, "mlp_dim": 32}
SUITE = "".join(
    [
        table("vitbench.pitfalls:hf_vit", format=["fx", "fx:pickle", "torchscript:fx", "torchscript"], model_kwargs=HF),
        table("vit-pytorch:navit", format="fx", model_kwargs=NAVIT),
    ]
)


@pytest.fixture(scope="module")
def ran(shared_project):
    assert shared_project.export_suite(SUITE, "--strict").code == 0
    return shared_project.check_parity()


def test_each_ends_ok_by_some_route(ran):
    routes = [case["route"] for case in ran.result["cases"] if case["verdict"] == "ok"]
    assert routes == [None, "export", "pickle", "fx", "trace", None, "draft_export"]


def test_a_fallback_gives_the_reason_and_the_librarys_line(ran):
    said = message(ran.case("hf_vit/fx/"), "fallback")
    assert "control flow" in said
    assert "at transformers/models/vit/modeling_vit.py:" in said
    assert "modeling_vit.py:" in message(ran.case("hf_vit/torchscript/"), "fallback")
    assert "unsound" in message(ran.case("navit/fx"), "unsound_draft")


def test_the_graph_module_loads_without_transformers_and_survives_pickle(ran, shared_project):
    code = (
        "import pickle, sys; sys.modules['transformers'] = None; import torch; x = torch.ones(1, 3, 32, 32)\n"
        "copy = pickle.loads(pickle.dumps(torch.load(sys.argv[2], weights_only=False)))\n"
        "print(torch.equal(torch.export.load(sys.argv[1]).module()(x)[0], copy(x)[0]))"
    )
    files = [f"artifacts/{ran.case(f'hf_vit/{format}/')['artifact']}" for format in ("fx", "fx:pickle")]
    assert shared_project.python("-c", code, *files).stdout == "True\n"
