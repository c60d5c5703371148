"""All that is known of a case when it is judged. Nothing here changes: more evidence makes a new record."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from vitbench.records.accuracy import Scores
from vitbench.records.answers import Answers, Varies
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

FIRST_LOOK = 2  # Speed is first tested after this round at the earliest, since one round gives no interval.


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
    """The size of a file that is given to `check`, including its companion files."""
    file_facts: FileFacts | None = None
    """Facts about a file that vitbench did not make: one given to `check`, or an exporter's."""
    obstacle: Failure | None = None
    """The reason why the case cannot be launched, when the case itself is not at fault."""
    findings: tuple[Finding, ...] = ()
    loadable: Loadable | None = None
    """None where there is nothing to launch."""
    untried_in_python: bool = False
    """Whether the runner loads the file, and this torch's Python loader has not yet been tried on it."""
    release: int = 0
    """The index of its torch release among those that are compared."""
    checklist: Checklist = ()
    """What is to be checked. No outcome is ever written into it."""
    allowed: tuple[str, ...] = ()
    """The waivers of the flags and of the suite."""
    is_served_as_checked: bool = False
    """Whether the runtime's defaults are irrelevant, because `ship` writes a script that sets what is needed."""
    max_startup_seconds: float | None = None
    is_outpaced: bool = False
    """`tune` has found a faster case, and so did not time this one for long enough to judge its speed."""

    # What was observed.
    launches: tuple[Observation, ...] = ()
    remeasured: Mapping[str, tuple[Remeasured | None, ...]] = field(default_factory=dict)
    """The errors of those launches' saved answers after more noise runs, keyed by the answers' paths."""
    noise_failure: Failure | None = None
    """Why more noise could not be measured."""
    not_captured: Failure | None = None
    python_load: Failure | None = None
    python_start: Observation | None = None
    """A cold start in Python, for a format that the runner loads in a quicker way than its users do."""
    hazards: tuple[Check, ...] = ()
    hazards_cut_short: Failure | None = None
    likeness: MismatchSearch | None = None
    """The search for what a user's file really computes, if it answers wrongly."""
    under_load: UnderLoad | None = None
    tail: Served | None = None
    """A long run with one caller, to measure the p99."""
    elsewhere: OtherPrecision | Failure | None = None
    """The result where its runtime computes in another precision."""
    scores: Scores | Failure | None = None
    """The scores on the validation set."""

    @classmethod
    def lacking(cls, case: Case, obstacle: Failure) -> "Evidence":
        """Builds the evidence for a case whose reference could not be made."""
        size = case.reference.size or DEFAULT_SIZE
        return cls(case.id(size), case, ReferenceManifest("", size, None), obstacle=obstacle)

    @property
    def key(self) -> str:
        """The case's id, with a suffix that distinguishes it from the same case under another release."""
        return f"{self.id} #{self.release + 1}" if self.release else self.id

    @property
    def file_format(self) -> str:
        """The format that loads the file. For an exporter, it differs from the case's format."""
        return (self.export and self.export.file_format) or self.case.target.format

    @property
    def facts(self) -> ModelFacts | None:
        """The model's facts. The loadable's come first, as a file that declares other shapes has more probes."""
        return self.loadable.model.facts if self.loadable else self.reference.facts

    @property
    def answers(self) -> Answers:
        """The answers that the case is checked against, without the images that it was calibrated on."""
        return self.facts.answers.without(self.made_with) if self.facts else Answers()

    @property
    def made_with(self) -> tuple[str, ...]:
        """The user's images that the route chose its settings on. The case is not judged on them."""
        return self.export.made_with if self.export else ()

    @property
    def checks(self) -> list[Check]:
        return [self._with_more_noise(check) for launch in self.launches for check in launch.checks]

    @property
    def hazard_checks(self) -> list[Check]:
        return [self._with_more_noise(check) for check in self.hazards]

    def _with_more_noise(self, check: Check) -> Check:
        """Returns the check with its distances updated, if its answer was measured again after more noise runs."""
        if check.kept_answer is None or (figures := self.remeasured.get(check.kept_answer)) is None:
            return check
        outputs = (
            replace(output, distance=replace(output.distance, **vars(new))) if output.distance and new else output
            for output, new in zip(check.outputs, figures, strict=True)
        )
        return replace(check, outputs=tuple(outputs))

    @property
    def largest_shapes(self) -> dict[str, int]:
        """The labels and indexes of the probe with the most pixels and the one with the largest image.

        Each is left out unless it exceeds the timed probe in that. A model with state is timed at one shape only.
        """
        return self.largest_among(self.other_shapes)

    @property
    def other_shapes(self) -> dict[str, int]:
        """The label and index of each probe that tries another shape."""
        return {probe.label: index for index, probe in enumerate(self.answers.probes) if probe.varies is Varies.SHAPE}

    def largest_among(self, labels: Container[str]) -> dict[str, int]:
        """Returns what `largest_shapes` would be if the case had been tried on only these other shapes."""
        probes = self.answers.probes
        if self.facts is None or self.facts.stateful or not probes:
            return {}
        candidates = [0, *(index for label, index in self.other_shapes.items() if label in labels)]
        by_pixels = max(candidates, key=lambda index: probes[index].shape[0] * math.prod(probes[index].shape[1]))
        by_image = max([by_pixels, *candidates], key=lambda index: math.prod(probes[index].shape[1]))
        return {probes[index].label: index for index in (by_pixels, by_image) if index}

    def in_release(self, release: int) -> "Evidence":
        """Returns a copy that belongs to the side of a comparison with this index."""
        return replace(self, release=release, loadable=self.loadable and replace(self.loadable, release=release))


@dataclass(frozen=True)
class Group:
    """The cases of one reference, whose launches take turns with each other. Eager comes first."""

    cases: Mapping[str, Evidence]
    """The cases are keyed by `Evidence.key`."""
    comparisons: tuple[Comparison, ...] = ()
    rounds: tuple[Round, ...] = ()
    first_look: int = FIRST_LOOK
    """The first round after which speed is tested."""

    @property
    def label(self) -> str:
        return next(iter(self.cases.values())).id.replace("/eager/", "/")

    def eager_of(self, evidence: Evidence) -> Evidence | None:
        """Returns the eager case of the same release, or None where files are checked against saved pairs."""
        eagers = (other for other in self.cases.values() if other.case.is_eager and other.release == evidence.release)
        return next(eagers, None)

    def loadables(self) -> dict[str, Loadable]:
        """Returns the loadable of each case that has no failed launch yet, by key."""
        return {
            key: evidence.loadable
            for key, evidence in self.cases.items()
            if evidence.loadable is not None and not any(launch.failure for launch in evidence.launches)
        }

    def updated(self, *cases: Evidence) -> "Group":
        return replace(self, cases={**self.cases, **{evidence.key: evidence for evidence in cases}})
