"""Looking inside files that plain torch made: the workers' jobs and the judge, in the test's own process."""

import copy
from pathlib import Path

import pytest
import torch

from driving import MODELS
from vitbench import models
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference import making as reference
from vitbench.features.explain import first_difference as judge
from vitbench.features.explain.jobs import HooksJob, InsideJob
from vitbench.features.explain.worker import compare_nodes, root_hooks
from vitbench.formats.torchscript.functions import jit
from vitbench.records.case import Reference
from vitbench.records.job import Loadable, StoredModel
from vitbench.records.words import Precision
from vitbench.worker.inside import names

pytestmark = pytest.mark.filterwarnings("ignore")


class Wrapper(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net(x)


class Louder(torch.nn.Sequential):
    def forward(self, x):
        return self[0](x) * 1.01


def frozen(model, x):
    from torch.jit._freeze import freeze

    return freeze(jit("trace")(model, x))


SAVERS = {
    "scripted": lambda model, x, file: jit("script")(model).save(file),
    "traced in a wrapper": lambda model, x, file: jit("trace")(Wrapper(model), x, check_trace=False).save(file),
    "frozen": lambda model, x, file: frozen(model, x).save(file),
    "program": lambda model, x, file: torch.export.save(torch.export.export(model, (x,)), file),
    "graph": lambda model, x, file: torch.save(torch.fx.symbolic_trace(model), file),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    made = {}

    def stored(spec, precision=Precision.FLOAT32):
        if (spec, precision) not in made:
            asked, folder = (
                Reference(parse_model(f"{MODELS}/{spec}"), "cpu", precision, 8, None),
                tmp_path_factory.mktemp("r"),
            )
            facts = reference.ReferenceMaker(asked, str(folder)).make()
            made[spec, precision] = StoredModel(asked, facts, str(folder))
        return made[spec, precision]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More only wait for each other on a model this small.
    yield stored
    torch.set_num_threads(threads)


def saved(model, kind, change):
    module, file = copy.deepcopy(models.load(model)), str(Path(model.folder, "file.pt2"))
    with torch.no_grad():
        change(module)
        SAVERS[kind](module, torch.randn(8, 3, 32, 32).to(models.dtype_of(model.reference.precision)), file)
    return Loadable(model, "fx" if kind in ("program", "graph") else "torchscript", file)


def locate(model, kind, change, gap=0.0):
    return judge.locate(compare_nodes.run(InsideJob(saved(model, kind, change), 0, (gap,))))


@pytest.mark.parametrize("kind", SAVERS)
def test_a_changed_weight_is_found_in_its_module_in_every_kind_of_file(stored, kind):
    found = locate(stored("tiny.py:vit"), kind, lambda model: model.blocks[1].mlp.fc1.weight.mul_(1.002))
    assert found.first_difference == "blocks.1.mlp.fc1"
    assert [weight.name for weight in found.weights] == ([] if kind == "frozen" else ["blocks.1.mlp.fc1.weight"])
    assert not any(layer.differs for layer in found.layers if layer.module.startswith(("embed", "blocks.0")))


@pytest.mark.parametrize("kind", ["frozen", "graph"])
def test_a_changed_setting_is_found_and_no_weight_is_blamed(stored, kind):
    found = locate(stored("tiny.py:vit"), kind, lambda model: setattr(model.blocks[0].norm2, "eps", 1e-2))
    assert found.first_difference == "blocks.0.norm2"
    assert found.weights == ()


@pytest.mark.parametrize("kind", ["traced in a wrapper", "program"])
def test_a_step_added_at_a_modules_end_is_its_own_and_not_the_next_ones(stored, kind):
    found = locate(
        stored("tiny.py:vit"), kind, lambda model: setattr(model.blocks[1], "norm1", Louder(model.blocks[1].norm1))
    )
    assert found.first_difference == "blocks.1.norm1"


@pytest.mark.parametrize("kind", ["scripted", "graph"])
def test_a_block_that_was_left_out_is_named_and_not_its_first_layer(stored, kind):
    found = locate(stored("tiny.py:vit"), kind, lambda model: model.blocks.__setitem__(1, torch.nn.Identity()))
    assert found.first_difference == "blocks.1"


@pytest.mark.parametrize("precision", [Precision.BFLOAT16, Precision.FLOAT16])
def test_rounding_before_the_fault_is_no_difference(stored, precision):
    found = locate(stored("insides.py:WithBatchNorm", precision), "frozen", lambda model: model.head.weight.mul_(1.2))
    assert found.first_difference == "head"


def test_nothing_is_named_where_the_launchs_fault_does_not_show(stored):
    found = locate(stored("insides.py:WithBatchNorm", Precision.BFLOAT16), "frozen", lambda _: None, gap=1.0)
    assert found.first_difference is None
    assert found.weights == ()
    assert not (any(layer.differs for layer in found.layers))


def test_a_layer_that_freezing_folded_away_is_no_difference(stored):
    found = locate(stored("insides.py:WithBatchNorm"), "frozen", lambda model: model.norm.bias.add_(0.01))
    assert found.first_difference == "norm"
    assert [layer.error for layer in found.layers if (layer.module, layer.at) == ("embed.0", "output")] == [None]


def test_a_fault_in_one_slice_of_a_value_is_found_though_its_other_slices_agree(stored):
    found = locate(stored("insides.py:WithQueryNorm"), "frozen", lambda model: model.attn.qkv.weight[64:].mul_(-1))
    assert found.first_difference == "attn.qkv"


def test_a_fault_after_the_last_module_is_the_models_own(stored):
    found = locate(stored("insides.py:Scaled"), "scripted", lambda model: setattr(model, "factor", 1.1))
    assert found.first_difference == ""


@pytest.mark.parametrize(
    ("spec", "kind", "hook", "words"),
    [
        ("hooked", "scripted", "halve", "C++ skips"),
        ("prehooked", "scripted", "normalise", "C++ skips"),
        ("hooked", "graph", "halve", "left out"),
    ],
)
def test_a_hook_on_the_root_that_a_call_skips_is_named(stored, spec, kind, hook, words):
    found = root_hooks.run(HooksJob(saved(stored(f"insides.py:{spec}"), kind, lambda _: None)))
    assert found.names == (hook,)
    assert found.only_fault
    assert words in judge.of_hooks(found).summary


@pytest.mark.parametrize(("spec", "kind"), [("idly_hooked", "scripted"), ("hooked", "traced in a wrapper")])
def test_a_hook_that_does_no_harm_is_not_blamed_for_another_fault(stored, spec, kind):
    job = HooksJob(saved(stored(f"insides.py:{spec}"), kind, lambda model: model.head.bias.add_(1)))
    assert root_hooks.run(job).names == ()


@pytest.mark.parametrize(
    ("in_file", "wanted"),
    [
        (["a.0.w", "a.1.w", "b"], ["a.0.w", "a.1.w", "b"]),
        (["net.a.0.w", "net.a.1.w", "net.b"], ["a.0.w", "a.1.w", "b"]),
        (["0.w", "1.w"], ["a.0.w", "a.1.w"]),
        (["x.w", "y", "z"], []),
    ],
)
def test_names_are_matched_through_a_wrapper_and_not_by_chance(in_file, wanted):
    assert list(names.in_the_model(in_file, ["a.0.w", "a.1.w", "b"]).values()) == wanted
