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
    """Returns eager's scores and then each case's.

    They share one process. If that fails, each gets its own, to see whose fault it was.
    """

    def score(subset: Sequence[Evidence]) -> Validated | Failure:
        job = ValidationJob(
            _loadable(eager),
            tuple(map(_loadable, subset)),
            tuple(case.made_with for case in subset),
            validation,
            digest(eager.reference.fingerprint, eager.case.reference) if eager.reference.fingerprint else None,
            str(files.cache_folder() / "scores"),
            machine.threads_for_jobs(),
            eager.case.labels,
        )
        # All share one process, which must have the environment variables that a compiled file needs.
        compiled = next((file for file in job.files if launcher.settings(file)), job.eager)
        return launcher.ask(compiled, job, Validated, advance=advance)

    if not isinstance(together := score(cases), Failure):
        return [together.eager, *together.files]
    if isinstance(alone := score(()) if cases else together, Failure):
        return [alone] * (1 + len(cases))
    separate = (score([case]) if len(cases) > 1 else together for case in cases)
    return [alone.eager, *(answer if isinstance(answer, Failure) else answer.files[0] for answer in separate)]


def _loadable(evidence: Evidence) -> Loadable:
    assert evidence.loadable is not None
    return evidence.loadable
