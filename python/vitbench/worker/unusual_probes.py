"""Probes beside the usual ones, each kept only where eager has a sound answer to it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import torch

from vitbench.records.answers import Varies
from vitbench.records.finding import Finding, Kind
from vitbench.worker.answer_book import AnswerBook, Entry
from vitbench.worker.answering import Answerer
from vitbench.worker.models.built import first_line
from vitbench.worker.other_values import Comparisons, other_arguments
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.refusals import lacks_memory
from vitbench.worker.structure import Inputs, map_tensors, placed, tensors_of

_NOT_FINITE = "eager's own answer is not finite"


@dataclass(frozen=True)
class UnusualProbes:
    book: AnswerBook
    eager: EagerCall
    answerer: Answerer
    usual: Entry
    dtype: torch.dtype
    findings: list[Finding] = field(default_factory=list)
    """What could not be checked."""

    def like_the_usual(self, label: str, varies: Varies, inputs: Inputs) -> Probe:
        inputs = placed(inputs, "cpu", self.dtype)
        return dataclasses.replace(self.usual.probe, label=label, varies=varies, inputs=inputs, user_images=())

    def answered(self, probe: Probe, unlike: Answer | None = None) -> Entry | str:
        """Or why nothing can be expected on it. A probe whose answer must be `unlike` another shows nothing else."""
        try:
            answer = self.eager(probe.inputs)
        except Exception as error:
            if lacks_memory(error):
                raise
            return f"eager raises {first_line(error).rstrip('.')}"
        if len(answer) != len(self.book.names):
            return "eager's answer has another form"
        if unlike is not None and all(map(torch.equal, answer, unlike)):
            return "eager's answer is the usual one"
        entry = self.book.add(probe, self.answerer(probe, answer), answer)
        return _NOT_FINITE if entry.is_unsound_beside(self.usual) else entry

    def plain(self, drawn: Mapping[str, Inputs]) -> list[Entry]:
        if not drawn:
            message = "No input looks like an image, so no probe is brighter, darker or flat."
            remedy = "Give --inputs a .pt file of arguments that differ in kind."
            self.findings.append(Finding(Kind.UNCHECKED, message, remedy))
        found = {label: self.answered(self.like_the_usual(label, Varies.PLAIN, each)) for label, each in drawn.items()}
        for problem in dict.fromkeys(each for each in found.values() if isinstance(each, str)):
            self.findings.append(_left_out([label for label, own in found.items() if own == problem], problem))
        return [each for each in found.values() if isinstance(each, Entry)]

    def with_other_arguments(self, names: Sequence[str], is_safe: Callable[[Inputs], bool]) -> list[Entry]:
        """`names` are those of the tensors of a call. `is_safe` is asked before eager is given other integers."""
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
                if (not may_index or is_safe(inputs)) and isinstance(entry := self.answered(probe, before), Entry):
                    own.append(entry)
            if not own:
                message = f"The values of {names[place]} were not checked: no others were found that change the answer."
                self.findings.append(Finding(Kind.UNCHECKED, message, "Give --inputs a .pt file with such arguments."))
            kept += own
        return kept

    def outside_the_promise(self, probe: Probe) -> Iterator[Entry]:
        """One that eager refuses is kept, with no answers."""
        try:
            self.eager(probe.inputs)
        except Exception as error:
            if not lacks_memory(error) and "CUDA error" not in str(error):
                yield Entry(probe)
        else:
            if isinstance(entry := self.answered(probe), Entry):
                yield entry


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
