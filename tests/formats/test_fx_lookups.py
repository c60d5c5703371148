"""Our fx file reaches each layer in one lookup, and a user's that does not is told so."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from fake_launcher import FakeLauncher, ready
from vitbench.core.pipeline.pipeline import judged
from vitbench.formats.fx import worker as fx
from vitbench.records.result import Command
from vitbench.records.user_file import DEFAULT_CALLING, FileFacts
from vitbench.worker.exportable import Exportable
from vitbench.worker.inside import names


class Nested(nn.Module):
    """Some of its names are a GraphModule's own, or clash once they are flat."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.GELU()), nn.Linear(4, 4))
        self.blocks__1, self.graph, self.meta = nn.Linear(4, 4), nn.Linear(4, 4), nn.Parameter(torch.rand(4))

    def forward(self, x):
        return self.graph(self.blocks__1(self.blocks(x))) * self.meta + self.blocks[1].bias


def test_our_file_keeps_every_layer_at_its_root_and_the_models_names_can_be_found(tmp_path):
    model, x, file = Nested().eval(), torch.randn(2, 4), str(tmp_path / "model.pt")
    fx.by_symbolic_trace(Exportable(model, (x,), None, True, [{}]), file)
    loaded = fx.load(file, "cpu", DEFAULT_CALLING)
    assert torch.equal(loaded(x), model(x))
    assert not [node.target for node in loaded.graph.nodes if node.op != "call_function" and "." in node.target]
    assert fx.inspect(file, FileFacts()).overhead is None
    found = names.in_the_model(dict(loaded.named_parameters()), dict(model.named_parameters()))
    assert found["blocks__0__0.weight"] == "blocks.0.0.weight"


@pytest.mark.parametrize(("eager_us", "is_the_cause"), [(50, True), (50_000, False)])
def test_a_users_slow_graph_module_is_told_of_its_lookups_where_they_can_be_the_cause(tmp_path, eager_us, is_the_cause):
    torch.save(torch.fx.symbolic_trace(nn.Sequential(Nested().blocks)), file := tmp_path / "model.pt")
    eager, case = ready("fx")
    case = replace(case, file_facts=fx.inspect(str(file), FileFacts()))
    launcher = FakeLauncher({"eager": eager_us, "fx": eager_us * 1.15})
    row = judged(launcher.observer(), [[eager, case]], Command.CHECK).result.cases[1]
    assert row.verdict == "slow"
    assert ("8 lookups a call, where 3 would do" in row.findings[0].remedy) == is_the_cause
