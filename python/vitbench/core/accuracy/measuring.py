"""Scores the cases of one reference on its validation set."""

from collections.abc import Callable, Sequence

from vitbench.core.launching.launcher import Launcher
from vitbench.records.accuracy import Scores, Validated, ValidationJob
from vitbench.records.case import Validation, digest
from vitbench.records.errors import Failure
from vitbench.records.evidence import Evidence
from vitbench.records.job import Loadable
from vitbench.system import files, machine


def scores_of(
    launcher: Launcher,
    eager: Evidence,
    cases: Sequence[Evidence],
    validation: Validation,
    advance: Callable[[int, int], None],
) -> list[Scores | Failure]:
    """Eager's, and then each case's. They share one process. Where that fails, each gets its own, to see whose fault
    it was."""

    def ask(own: Sequence[Evidence]) -> Validated | Failure:
        job = ValidationJob(
            _loadable(eager),
            tuple(map(_loadable, own)),
            tuple(each.made_with for each in own),
            validation,
            digest(eager.reference.fingerprint, eager.case.reference) if eager.reference.fingerprint else None,
            str(files.cache_folder() / "scores"),
            machine.threads_for_jobs(),
        )
        compiled = next((each for each in job.files if launcher.settings(each)), job.eager)
        return launcher.ask(compiled, job, Validated, advance=advance)

    if not isinstance(together := ask(cases), Failure):
        return [together.eager, *together.files]
    if isinstance(alone := ask(()) if cases else together, Failure):
        return [alone] * (1 + len(cases))
    each_alone = (ask([each]) if len(cases) > 1 else together for each in cases)
    return [alone.eager, *(each if isinstance(each, Failure) else each.files[0] for each in each_alone)]


def _loadable(evidence: Evidence) -> Loadable:
    assert evidence.loadable is not None
    return evidence.loadable
