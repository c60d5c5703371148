"""Closer comparisons of a model's own outputs, which are possible when both sides can be run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vitbench.features.compare import answers
from vitbench.features.compare.sides.records import Drawn, DrawnJob, ResketchJob, Trace, TraceJob
from vitbench.records.errors import Failure
from vitbench.records.finding import Kind
from vitbench.records.job import StoredModel
from vitbench.records.result import Change
from vitbench.records.sketch import Sketch
from vitbench.records.words import Weights
from vitbench.system.progress import Progress
from vitbench.system.workers import Workers

Models = Mapping[str, StoredModel]
"""One side's models, by the id of the case whose row holds the sketch."""
_ROUNDING_INSIDE_A_MODEL = 1e-5


def with_shared_weights(first: Models, later: Models, workers: Sequence[Workers], progress: Progress) -> Models:
    """Gives a later side the first one's random weights, where they differ. `workers` are those of the two sides."""
    wanted = [id for id, model in later.items() if id in first and _needs_shared_weights(first[id], model)]
    shared = dict(later)
    if wanted:
        progress.phase("Giving both sides the same weights", len(wanted))
    for id in wanted:
        with progress.step(id):
            drawn, folder = workers[0].call(DrawnJob(first[id]), Drawn), str(workers[1].scratch())
            if isinstance(drawn, Failure):
                continue  # The weights still differ, and so the answers are not checked.
            sketch = workers[1].call(ResketchJob(later[id], first[id].folder, drawn.names, folder), Sketch)
            if not isinstance(sketch, Failure):
                shared[id] = replace(later[id], facts=replace(later[id].facts, sketch=sketch), folder=folder)
    return shared


def _needs_shared_weights(old: StoredModel, new: StoredModel) -> bool:
    """Whether the sides must share random weights. Seeded weights need not, since they depend only on their names."""
    sketches = old.facts.sketch, new.facts.sketch
    if sketches[0] is None or sketches[1] is None or new.facts.weights is Weights.SEEDED:
        return False
    return answers.needs_shared_weights(sketches[0], sketches[1])


def with_first_differing_module(change: Change, old: Models, new: Models, workers: Sequence[Workers]) -> Change:
    """Adds the first module that differs to the message of a change in the model's answers."""
    if change.change != Kind.ANSWERS_CHANGED or change.id not in old or change.id not in new:
        return change
    models = old[change.id], new[change.id]
    before, after = (model.facts.sketch for model in models)
    if before is None or after is None or (move := next(answers.moves(before, after), None)) is None:
        return change
    one, other = (workers[side].call(TraceJob(models[side], move.labels[side]), Trace) for side in (0, 1))
    if isinstance(one, Failure) or isinstance(other, Failure):
        return change
    return replace(change, message=f"{change.message} {first_difference(one, other)}")


def first_difference(old: Trace, new: Trace) -> str:
    """Describes where two traces first differ. A module that is called several times is compared call by call."""
    unmatched = list(old.crossings)
    for crossing in new.crossings:
        place = crossing.module, crossing.is_input
        if (before := next((past for past in unmatched if (past.module, past.is_input) == place), None)) is None:
            continue
        unmatched.remove(before)
        if not answers.are_alike(before.values, crossing.values, _ROUNDING_INSIDE_A_MODEL):
            if not crossing.is_input:
                return f"The first module whose output differs is {crossing.module}."
            return f"The first difference is in what {crossing.author or 'its own forward'} gives {crossing.module}."
    return "Every module that both sides have agrees, so the difference arises after the last of them."
