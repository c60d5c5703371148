"""The pipeline step that scores cases on the `--validation` set."""

from dataclasses import replace

from vitbench.core.accuracy.measuring import scores_of
from vitbench.core.checks.groups import so_far
from vitbench.core.launching.launcher import Launcher
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence, Group
from vitbench.system.progress import Progress

_NO_EAGER = Failure(Cause.MACHINE, "Eager did not run, so there is no accuracy to compare.", remedy="See its finding.")


def validated(launcher: Launcher, progress: Progress, group: Group) -> Group:
    """Adds validation scores to the group. It skips cases with wrong answers, but not those beyond their budget."""
    loadables = group.loadables()

    def is_wanted(evidence: Evidence) -> bool:
        if evidence.case.validation is None or evidence.scores is not None or evidence.key not in loadables:
            return False
        return not so_far(group, evidence).answers_wrongly

    wanted = [row for row in group.cases.values() if is_wanted(row)]
    for release, validation in dict.fromkeys((row.release, row.case.validation) for row in wanted):
        rows = [row for row in wanted if (row.release, row.case.validation) == (release, validation)]
        eager, files = group.eager_of(rows[0]), [row for row in rows if not row.case.is_eager]
        if eager is None or eager.key not in loadables or validation is None:
            group = group.updated(*(replace(row, scores=_NO_EAGER) for row in rows))
            continue
        progress.phase(f"Scoring the images of {validation.path}", 0)
        eager_scores, *scores = scores_of(launcher, eager, files, validation, progress.advance)
        group = group.updated(*(replace(file, scores=score) for file, score in zip(files, scores, strict=True)))
        group = group.updated(replace(eager, scores=eager_scores)) if eager.scores is None else group
    return group
