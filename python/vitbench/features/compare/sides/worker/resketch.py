"""Sketches a model's answers again, with another side's values for the weights that both sides draw at random.

Weights from a file or a formula are left alone, because a change to those is a change to the model.
"""

from dataclasses import replace
from pathlib import Path

import torch

from vitbench.core.reference.making import ReferenceMaker
from vitbench.core.reference.sketch import checksums
from vitbench.core.reference.sketch.sketcher import Sketcher
from vitbench.features.compare.sides.records import DrawnJob, ResketchJob
from vitbench.features.compare.sides.worker import random_weights
from vitbench.models import stored
from vitbench.models.weight_sets import Tensors
from vitbench.records.errors import UsageError
from vitbench.records.manifest import PROBES_FILE, STATE_FILE, WEIGHTS_FILE
from vitbench.records.sketch import SharedWeights, Sketch


def run(job: ResketchJob) -> Sketch:
    """Saves the model with the other side's values for the random weights, and summarizes its outputs again."""
    model, drawn_here = job.model, random_weights.run(DrawnJob(job.model)).names
    weights, state = stored.read_weights(model.folder), stored.read_state(model.folder)
    others = {**stored.read_weights(job.other_folder), **stored.read_state(job.other_folder).tables}
    shared = {
        name: others[name]
        for name, tensor in {**weights, **state.tables}.items()
        if name in drawn_here and name in job.drawn_there and name in others and others[name].shape == tensor.shape
    }

    def with_shared_values(tensors: Tensors) -> Tensors:
        return {name: shared.get(name, tensor) for name, tensor in tensors.items()}

    torch.save(with_shared_values(weights), Path(job.folder, WEIGHTS_FILE))
    torch.save(vars(replace(state, tables=with_shared_values(state.tables))), Path(job.folder, STATE_FILE))
    Path(job.folder, PROBES_FILE).symlink_to(Path(model.folder, PROBES_FILE))
    maker = ReferenceMaker(model.reference, job.folder, stored=replace(model, folder=job.folder))
    sketch = Sketcher(maker, checksums.sums_of(maker.built.module.state_dict().values())).again(model.facts)
    if sketch is None:
        raise UsageError("The model has no sound answer with the other side's weights.")
    only_here, only_there = (
        tuple(name for name in names if name not in shared) for names in (drawn_here, job.drawn_there)
    )
    return replace(sketch, shared=SharedWeights(only_here, only_there))
