"""Records probes beyond the usual ones, keeping each only where eager has a sound answer to it."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress

import torch

from vitbench.core.reference.answers.answer_book import Entry
from vitbench.core.reference.answers.recording import Recorder
from vitbench.records.answers import Varies
from vitbench.records.checklist import CheckItem, CheckOutcome, Topic
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.worker.probes import Answer, EagerCall, Probe
from vitbench.worker.refusals import lacks_memory
from vitbench.worker.structure import Inputs, map_tensors, placed, tensors_of

EAGER_RAISES = "eager rejects it"
_NOT_FINITE = "eager's own answer is not finite"


@dataclass(frozen=True)
class UnusualProbes:
    recorder: Recorder
    eager: EagerCall
    usual: Entry
    dtype: torch.dtype
    not_applicable: list[CheckItem] = field(default_factory=list)
    """The shapes and images to which eager has no answer."""

    def like_the_usual(self, label: str, varies: Varies, inputs: Inputs) -> Probe:
        inputs = placed(inputs, "cpu", self.dtype)
        return dataclasses.replace(self.usual.probe, label=label, varies=varies, inputs=inputs, user_images=())

    def answered(self, probe: Probe) -> Entry | str:
        """Returns the probe's entry, or the reason why nothing can be expected on it."""
        answer = self.try_eager(probe)
        return answer if isinstance(answer, str) else self.recorded(probe, answer)

    def try_eager(self, probe: Probe) -> Answer | str:
        """Returns eager's answer, or why there is none. Memory and CUDA errors are no rejection, and are re-raised."""
        try:
            answer = self.eager.with_checked_indexes(probe.inputs)
        except Exception as error:
            if lacks_memory(error) or "CUDA error" in str(error):
                raise
            return EAGER_RAISES
        return answer if len(answer) == len(self.recorder.book.names) else "eager's answer has another form"

    def recorded(self, probe: Probe, answer: Answer) -> Entry | str:
        entry = self.recorder.record(probe, answer)
        return _NOT_FINITE if entry.is_unsound_beside(self.usual) else entry

    def where_it_applies(self, topic: Topic, probe: Probe) -> list[Entry]:
        """Returns the probe's entry in a list. If eager has no sound answer, notes the check as not applicable."""
        if isinstance(entry := self.answered(probe), Entry):
            return [entry]
        self.not_applicable.append(CheckItem(topic, probe.label, CheckOutcome.DOES_NOT_APPLY, entry))
        return []

    def plain(self, drawn: Mapping[str, Inputs], like: Probe) -> list[Entry]:
        """Records a probe for each of the plain images in `drawn`, which have the shape of the probe `like`."""
        if not drawn:
            reason = "no input looks like an image"
            self.not_applicable.append(CheckItem(Topic.IMAGES, "plain images", CheckOutcome.DOES_NOT_APPLY, reason))
        like, entries = dataclasses.replace(like, varies=Varies.PLAIN, user_images=()), []
        for label, inputs in drawn.items():
            probe = dataclasses.replace(like, label=label, inputs=placed(inputs, "cpu", self.dtype))
            entries += self.where_it_applies(Topic.IMAGES, probe)
        return entries

    def outside_the_promise(self, probe: Probe) -> Iterator[Entry]:
        """Yields a hazard's entry. A probe that eager rejects is kept, with no answers."""
        entry = self.answered(probe)
        if isinstance(entry, Entry):
            yield entry
        elif entry == EAGER_RAISES:
            yield Entry(probe)


def in_other_layouts(usual: Entry, dtype: torch.dtype) -> Iterator[Entry]:
    """Yields a usual probe in channels_last and in another float dtype, as hazards that share its answers."""

    def like_it(label: str, inputs: Inputs) -> Entry:
        return Entry(dataclasses.replace(usual.probe, label=label, varies=Varies.OUTSIDE, inputs=inputs), usual.outputs)

    original = usual.probe.inputs
    if any(tensor.dim() == 4 for tensor in tensors_of(original)):
        inputs = map_tensors(lambda t: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t, original)
        yield like_it("channels_last", inputs)
    if any(tensor.is_floating_point() for tensor in tensors_of(original)):
        wider = torch.float64 if dtype == torch.float32 else torch.float32
        yield like_it(f"{str(wider).removeprefix('torch.')} input", placed(original, "cpu", wider))


def without_nonfinite(usual: list[Entry]) -> tuple[list[Entry], list[Finding]]:
    """Drops the probes on which eager is not finite. If they are over a third, the model is at fault and all stay."""
    best = min(
        usual, key=lambda entry: sum(not (out.is_finite and out.eager_is_finite) for out in entry.outputs if out)
    )
    odd = [entry.is_unsound_beside(best) for entry in usual]
    if not 0 < sum(odd) <= len(usual) / 3:
        return usual, []
    sound = [entry for entry, is_odd in zip(usual, odd, strict=True) if not is_odd]
    if not (users := [entry.probe.label for entry in compress(usual, odd) if entry.probe.user_images]):
        return sound, []
    message = f"Nothing was checked on {', '.join(dict.fromkeys(users))}, because {_NOT_FINITE} there."
    remedy = "If such inputs can reach the model, mend it, or use a wider precision."
    return sound, [not_checked(Kind.INPUTS_LEFT_OUT, "", message, remedy)]
