"""All that is known of a case when it is judged. Nothing here changes: more evidence makes a new record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from vitbench.records.accuracy import Scores
from vitbench.records.answers import Answers
from vitbench.records.case import DEFAULT_SIZE, Case
from vitbench.records.checklist import Checklist
from vitbench.records.errors import Failure
from vitbench.records.finding import Finding
from vitbench.records.job import Loadable
from vitbench.records.launch import Check, Comparison, Observation, Round
from vitbench.records.manifest import ArtifactManifest, ModelFacts, ReferenceManifest
from vitbench.records.noise import Remeasured
from vitbench.records.other_precision import OtherPrecision
from vitbench.records.serving import Served, UnderLoad
from vitbench.records.user_file import FileFacts, MismatchSearch

FIRST_LOOK = 2  # At the earliest, for one round gives no interval.


@dataclass(frozen=True)
class Evidence:
    # What is known before any launch.
    id: str
    case: Case
    reference: ReferenceManifest
    reference_folder: str = ""
    export: ArtifactManifest | None = None
    artifact: str | None = None
    """The file, as results name it."""
    sha256: str | None = None
    file_bytes: int | None = None
    """Of a file that is given to `check`, with those that belong to it."""
    file_facts: FileFacts | None = None
    """Of a file that vitbench did not make: one given to `check`, or an exporter's."""
    obstacle: Failure | None = None
    """Why it cannot be launched, through no fault of its own."""
    findings: tuple[Finding, ...] = ()
    loadable: Loadable | None = None
    """None where there is nothing to launch."""
    untried_in_python: bool = False
    """The runner loads it, and this torch's Python loader has yet to be shown it."""
    release: int = 0
    """Which of the torch releases that are compared."""
    checklist: Checklist = ()
    """What is to be checked. No outcome is ever written into it."""
    allowed: tuple[str, ...] = ()
    """The waivers of the flags and of the suite."""
    is_served_as_checked: bool = False
    """Its runtime's defaults do not matter, for `ship` writes a script that sets what is needed."""

    # What was observed.
    launches: tuple[Observation, ...] = ()
    remeasured: Mapping[str, tuple[Remeasured | None, ...]] = field(default_factory=dict)
    """How the kept answers of those launches measure under more noise, by their paths."""
    noise_failure: Failure | None = None
    """Why more noise could not be measured."""
    not_captured: Failure | None = None
    python_load: Failure | None = None
    hazards: tuple[Check, ...] = ()
    hazards_cut_short: Failure | None = None
    likeness: MismatchSearch | None = None
    """Of a user's file that answers wrongly."""
    under_load: UnderLoad | None = None
    tail: Served | None = None
    """One caller's many calls, for a p99."""
    elsewhere: OtherPrecision | Failure | None = None
    """Where its runtime computes in another precision."""
    scores: Scores | Failure | None = None
    """On the validation set."""

    @classmethod
    def lacking(cls, case: Case, obstacle: Failure) -> "Evidence":
        """Of a case that has no reference."""
        size = case.reference.size or DEFAULT_SIZE
        return cls(case.id(size), case, ReferenceManifest("", size, None), obstacle=obstacle)

    @property
    def key(self) -> str:
        """Unlike its id, this tells it from the same case under another release."""
        return f"{self.id} #{self.release + 1}" if self.release else self.id

    @property
    def file_format(self) -> str:
        """The format that loads it, which for an exporter is not the case's."""
        return (self.export and self.export.file_format) or self.case.target.format

    @property
    def facts(self) -> ModelFacts | None:
        """A file that declares other shapes has more probes than its reference."""
        return self.loadable.model.facts if self.loadable else self.reference.facts

    @property
    def answers(self) -> Answers:
        """What it is held against."""
        return self.facts.answers.without(self.made_with) if self.facts else Answers()

    @property
    def made_with(self) -> tuple[str, ...]:
        """Those of the user's images that its route chose its settings on. It is not judged on them."""
        return self.export.made_with if self.export else ()

    @property
    def checks(self) -> list[Check]:
        return [self._with_more_noise(check) for launch in self.launches for check in launch.checks]

    @property
    def hazard_checks(self) -> list[Check]:
        return [self._with_more_noise(check) for check in self.hazards]

    def _with_more_noise(self, check: Check) -> Check:
        if check.kept_answer is None or (figures := self.remeasured.get(check.kept_answer)) is None:
            return check
        outputs = (
            replace(output, distance=replace(output.distance, **vars(new))) if output.distance and new else output
            for output, new in zip(check.outputs, figures, strict=True)
        )
        return replace(check, outputs=tuple(outputs))

    def in_release(self, release: int) -> "Evidence":
        return replace(self, release=release, loadable=self.loadable and replace(self.loadable, release=release))


@dataclass(frozen=True)
class Group:
    """The cases of one reference, whose launches take turns with each other. Eager comes first."""

    cases: Mapping[str, Evidence]
    """By key."""
    comparisons: tuple[Comparison, ...] = ()
    rounds: tuple[Round, ...] = ()
    first_look: int = FIRST_LOOK
    """From which round on the test of speed looks."""

    @property
    def label(self) -> str:
        return next(iter(self.cases.values())).id.replace("/eager/", "/")

    def eager_of(self, evidence: Evidence) -> Evidence | None:
        """Saved pairs have none."""
        own = (each for each in self.cases.values() if each.case.is_eager and each.release == evidence.release)
        return next(own, None)

    def loadables(self) -> dict[str, Loadable]:
        """Of the cases that no launch has failed yet."""
        return {
            key: each.loadable
            for key, each in self.cases.items()
            if each.loadable is not None and not any(launch.failure for launch in each.launches)
        }

    def updated(self, *cases: Evidence) -> "Group":
        return replace(self, cases={**self.cases, **{each.key: each for each in cases}})
