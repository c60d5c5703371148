"""The step that measures more noise, for the answers that did not pass under its lower bound."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from vitbench.core.launching.launcher import Launcher
from vitbench.core.parity import assessments, hazards
from vitbench.core.parity.standard import Exact, WithinBudget, standard_of
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.launch import Check
from vitbench.records.noise import NoiseAnswer, NoiseJob
from vitbench.system import machine

Ask = Callable[[NoiseJob], NoiseAnswer | Failure]


def noise_worker(launcher: Launcher, evidence: Evidence) -> Ask:
    """Returns a function that runs a noise job for this case in a worker."""
    loadable = evidence.loadable
    assert loadable is not None
    return lambda job: launcher.ask(loadable, job, NoiseAnswer)


def is_wanted(evidence: Evidence) -> bool:
    """Whether some of the case's checks cannot be decided without more noise, and measuring it has not failed."""
    return evidence.noise_failure is None and bool(_undecided(evidence) or _undecided_hazards(evidence))


def measure_where_undecided(evidence: Evidence, ask: Ask) -> Evidence:
    """Measures full noise for undecided checks. A probe that looks wrong goes first, as it alone may fail the case."""
    exact = Exact(evidence.answers)
    looks_wrong = [check for check in _undecided(evidence) if exact.excess(check) > 1]
    evidence = _remeasured(evidence, ask, [check for check in looks_wrong if check.probe == looks_wrong[0].probe])
    return _remeasured(evidence, ask, [*_undecided(evidence), *_undecided_hazards(evidence)])


def measure_in_advance(launcher: Launcher, evidence: Evidence, *, timed_only: bool) -> Failure | None:
    """Measures the full noise of the probes, for answers that cannot be saved and compared again.

    Returns the failure if that could not be done.
    """
    answers = evidence.answers
    standard = standard_of(evidence)
    needs_none = isinstance(standard, WithinBudget) and not standard.held_exactly
    if (
        answers.has_full_noise
        or evidence.loadable is None
        or (needs_none and assessments.faults_in(Exact(answers), evidence.checks))
    ):
        return None
    wanted = tuple(index for index, probe in enumerate(answers.probes) if probe.timed_shape or not timed_only)
    job = NoiseJob(evidence.loadable.model, machine.threads_for_jobs(), to_complete=wanted)
    answer = noise_worker(launcher, evidence)(job)
    if not isinstance(answer, Failure):
        return None
    reason = f"The rest of the noise could not be measured: {answer}"
    return Failure(Cause.MACHINE, reason, remedy=answer.remedy or "Run it where the model's code is.")


def _undecided(evidence: Evidence) -> list[Check]:
    return assessments.needing_noise(standard_of(evidence), evidence.checks)


def _undecided_hazards(evidence: Evidence) -> list[Check]:
    standard = standard_of(evidence)
    return [check for check in evidence.hazard_checks if hazards.needs_more_noise(standard, check)]


def _remeasured(evidence: Evidence, ask: Ask, checks: Sequence[Check]) -> Evidence:
    """Measures the saved answers of these checks again under full noise, and records the result or the failure."""
    kept = tuple(check for check in checks if check.kept_answer is not None)
    if not kept or evidence.loadable is None or evidence.noise_failure is not None:
        return evidence
    answer = ask(NoiseJob(evidence.loadable.model, machine.threads_for_jobs(), kept))
    if isinstance(answer, Failure):
        return replace(evidence, noise_failure=answer)
    return replace(evidence, remeasured={**evidence.remeasured, **answer.outputs})
