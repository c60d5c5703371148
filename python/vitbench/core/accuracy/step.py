"""The step of `--validation`."""

from dataclasses import replace

from vitbench.core.accuracy.measuring import scores_of
from vitbench.core.checks.groups import so_far
from vitbench.core.launching.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence, Group
from vitbench.system.progress import Progress

_NO_EAGER = Failure(Cause.MACHINE, "Eager did not run, so there is no accuracy to compare.", remedy="See its finding.")


def validated(launcher: Launcher, progress: Progress, group: Group) -> Group:
    """A case that gives wrong answers has no accuracy worth waiting for. One that is beyond its budget has."""
    alive = group.loadables()

    def is_wanted(each: Evidence) -> bool:
        if each.case.validation is None or each.scores is not None or each.key not in alive:
            return False
        return not so_far(group, each).answers_wrongly

    wanted = [each for each in group.cases.values() if is_wanted(each)]
    for release, validation in dict.fromkeys((each.release, each.case.validation) for each in wanted):
        own = [each for each in wanted if (each.release, each.case.validation) == (release, validation)]
        eager, files = group.eager_of(own[0]), [each for each in own if not each.case.is_eager]
        if eager is None or eager.key not in alive or validation is None:
            group = group.updated(*(replace(each, scores=_NO_EAGER) for each in own))
            continue
        progress.phase(f"Scoring the images of {validation.path}", 0)
        of_eager, *scores = scores_of(launcher, eager, files, validation, progress.advance)
        group = group.updated(*(replace(each, scores=found) for each, found in zip(files, scores, strict=True)))
        group = group.updated(replace(eager, scores=of_eager)) if eager.scores is None else group
    return group
