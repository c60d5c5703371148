"""Probes beside the usual ones, each kept only where eager has a sound answer to it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import torch

from vitbench.records.answers import Varies
from vitbench.records.finding import Finding, Kind
from vitbench.worker.answer_book import Entry
from vitbench.worker.models.built import first_line
from vitbench.worker.other_values import Comparisons, other_arguments
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.recording import Recorder
from vitbench.worker.refusals import lacks_memory
from vitbench.worker.structure import Inputs, map_tensors, placed, tensors_of

EAGER_RAISES = "eager raises"
_NOT_FINITE = "eager's own answer is not finite"


@dataclass(frozen=True)
class UnusualProbes:
    recorder: Recorder
    eager: EagerCall
    usual: Entry
    dtype: torch.dtype
    findings: list[Finding] = field(default_factory=list)
    """What could not be checked."""

    def like_the_usual(self, label: str, varies: Varies, inputs: Inputs) -> Probe:
        inputs = placed(inputs, "cpu", self.dtype)
        return dataclasses.replace(self.usual.probe, label=label, varies=varies, inputs=inputs, user_images=())

    def answered(self, probe: Probe, unlike: Answer | None = None) -> Entry | str:
        """Returns the probe's entry, or the reason why nothing can be expected on it.

        A probe whose answer must be `unlike` another is left out if it is the same, for it would show nothing new.
        """
        try:
            answer = self.eager.with_checked_indexes(probe.inputs)
        except Exception as error:
            if lacks_memory(error) or "CUDA error" in str(error):
                raise
            return f"{EAGER_RAISES} {first_line(error).rstrip('.')}"
        if len(answer) != len(self.recorder.book.names):
            return "eager's answer has another form"
        if unlike is not None and all(map(torch.equal, answer, unlike)):
            return "eager's answer is the usual one"
        entry = self.recorder.record(probe, answer)
        return _NOT_FINITE if entry.is_unsound_beside(self.usual) else entry

    def plain(self, drawn: Mapping[str, Inputs], like: Probe) -> list[Entry]:
        """The plain images were drawn at the shape of the probe `like`."""
        if not drawn:
            message = "No input looks like an image, so no probe is brighter, darker or flat."
            remedy = "Give --inputs a .pt file of arguments that differ in kind."
            self.findings.append(Finding(Kind.UNCHECKED, message, remedy))
        like = dataclasses.replace(like, varies=Varies.PLAIN, user_images=())
        found = {
            label: self.answered(dataclasses.replace(like, label=label, inputs=placed(inputs, "cpu", self.dtype)))
            for label, inputs in drawn.items()
        }
        for problem in dict.fromkeys(each for each in found.values() if isinstance(each, str)):
            self.findings.append(_left_out([label for label, own in found.items() if own == problem], problem))
        return [each for each in found.values() if isinstance(each, Entry)]

    def with_other_arguments(self, names: Sequence[str], takes_integers: bool) -> list[Entry]:
        """`names` are those of the tensors of a call. `takes_integers` says that eager can be given other integers."""
        usual, kept, before, comparisons = self.usual.probe, [], None, Comparisons()
        if any(other_arguments(usual.inputs)):
            with contextlib.suppress(Exception):  # Some operators cannot be watched.
                self.eager(usual.inputs, lambda: comparisons)
        for place, others in other_arguments(usual.inputs, comparisons):
            before, own = before or self.eager(usual.inputs), []
            for words, inputs in others:
                label = f"{words} in {names[place]}"
                probe = dataclasses.replace(
                    usual, label=label, varies=Varies.ARGUMENT, inputs=inputs, timed_shape=False
                )
                may_index = not tensors_of(inputs)[place].is_floating_point()
                if (takes_integers or not may_index) and isinstance(entry := self.answered(probe, before), Entry):
                    own.append(entry)
            if not own:
                message = f"The values of {names[place]} were not checked: no others were found that change the answer."
                self.findings.append(Finding(Kind.UNCHECKED, message, "Give --inputs a .pt file with such arguments."))
            kept += own
        return kept

    def outside_the_promise(self, probe: Probe) -> Iterator[Entry]:
        """One that eager refuses is kept, with no answers."""
        entry = self.answered(probe)
        if isinstance(entry, Entry):
            yield entry
        elif entry.startswith(EAGER_RAISES):
            yield Entry(probe)


def in_other_layouts(usual: Entry, dtype: torch.dtype) -> Iterator[Entry]:
    """Hazards that have the answers of a usual probe."""

    def like_it(label: str, inputs: Inputs) -> Entry:
        return Entry(dataclasses.replace(usual.probe, label=label, varies=Varies.OUTSIDE, inputs=inputs), usual.outputs)

    given = usual.probe.inputs
    if any(tensor.dim() == 4 for tensor in tensors_of(given)):
        inputs = map_tensors(lambda t: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t, given)
        yield like_it("channels_last", inputs)
    if any(tensor.is_floating_point() for tensor in tensors_of(given)):
        wider = torch.float64 if dtype == torch.float32 else torch.float32
        yield like_it(f"{str(wider).removeprefix('torch.')} input", placed(given, "cpu", wider))


def without_nonfinite(usual: list[Entry]) -> tuple[list[Entry], list[Finding]]:
    """Leaves out the odd probe on which eager is not finite. Where there are many, the model itself fails."""
    best = min(
        usual, key=lambda entry: sum(not (own.is_finite and own.eager_is_finite) for own in entry.outputs if own)
    )
    odd = [entry.is_unsound_beside(best) for entry in usual]
    if not 0 < sum(odd) <= len(usual) / 3:
        return usual, []
    named = [f"a drawn probe at {each.probe.label}" for each in compress(usual, odd) if not each.probe.user_images]
    own = [each.probe.label for each in compress(usual, odd) if each.probe.user_images]
    findings = [_left_out(named, _NOT_FINITE)] if named else []
    findings += [dataclasses.replace(_left_out(own, _NOT_FINITE), kind=Kind.INPUTS_LEFT_OUT)] if own else []
    return [entry for entry, is_odd in zip(usual, odd, strict=True) if not is_odd], findings


def _left_out(labels: Sequence[str], problem: str) -> Finding:
    return Finding(
        Kind.UNCHECKED,
        f"Nothing was checked on {', '.join(dict.fromkeys(labels))}, because {problem} there.",
        "If such inputs can reach the model, mend it, or use a wider precision.",
    )
