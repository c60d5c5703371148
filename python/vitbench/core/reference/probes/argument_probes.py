"""Builds probes that vary the non-image arguments, one at a time and together."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import torch

from vitbench.core.reference import identity
from vitbench.core.reference.answers.answer_book import Entry
from vitbench.core.reference.probes import shapes
from vitbench.core.reference.probes.other_values import Comparisons, OtherValue, in_words, other_values, with_values
from vitbench.core.reference.probes.unusual_probes import UnusualProbes
from vitbench.records.answers import Varies
from vitbench.records.finding import Finding, Kind, not_checked
from vitbench.worker.probes import Answer, Probe
from vitbench.worker.structure import shapes_of, tensors_of


class ArgumentProbes:
    def __init__(self, unusual: UnusualProbes, names: Sequence[str], *, takes_integers: bool) -> None:
        """`names` names the tensors of a call. `takes_integers` says that eager can be given other integers."""
        self._unusual, self._names, self._takes_integers = unusual, names, takes_integers
        self._comparisons, self._recorded = Comparisons(), set[str]()
        usual = unusual.usual.probe
        self._places = other_values(usual.inputs, usual.images).keys()
        self._without_effect, self._always_refused = set(self._places), set(self._places)
        if self._places:
            with contextlib.suppress(Exception):  # Some operators cannot be watched.
                unusual.eager(usual.inputs, lambda: self._comparisons)

    @property
    def gaps(self) -> list[Finding]:
        """Returns a finding for each argument that no probe has shown to affect the output."""
        findings = []
        for name in (self._names[place] for place in sorted(self._without_effect)):
            message = f"The values of {name} were not checked: no others were found that change eager's answer."
            findings.append(not_checked(Kind.UNCHECKED, name, message, "Give --inputs a .pt file with such arguments."))
        return findings

    def around(self, base: Probe, *, one_at_a_time: bool = True) -> list[Entry]:
        """Records copies of `base` with other argument values. At most shapes, one that varies them all is enough."""
        if not self._places or len(tensors_of(base.inputs)) != len(self._names):
            return []
        usual_answer, entries = self._unusual.eager(base.inputs), []
        accepted: dict[int, list[tuple[OtherValue, Answer]]] = {}
        for other in self._candidates(base):
            if (answer := self._sound_answer(base, [other], usual_answer)) is None:
                continue
            self._always_refused.discard(other.place)
            accepted.setdefault(other.place, []).append((other, answer))
            if one_at_a_time:
                entries += self._record_if_changed(base, [other], answer, usual_answer)
        together = [values[0][0] for values in accepted.values()]
        if len(together) > (1 if one_at_a_time else 0) and (answer := self._sound_answer(base, together, usual_answer)):
            entries += self._record_if_changed(base, together, answer, usual_answer, shows_an_effect=False)
        for place in sorted(self._without_effect & accepted.keys()) if one_at_a_time else ():
            entries += self._vary_with_others(base, place, accepted, usual_answer)
        return entries

    def from_the_factory(self, base: Probe, draw: Callable[[shapes.Shape], Probe]) -> list[Entry]:
        """Records probes for arguments that depend on the image's shape, like a grid, which only the factory can vary.

        At another shape with as many pixels, the tensors of such a model keep their shapes.
        """
        entries, (batch, (height, width)) = [], base.shape
        sizes = [(height // 2, 2 * width), (2 * height, width // 2), (width, height)] if self._places else []
        for size in dict.fromkeys(size for size in sizes if size != (height, width)):
            try:
                drawn = draw((batch, size))
            except Exception:  # The factory has no inputs of that shape.
                continue
            if shapes_of(drawn.inputs) != shapes_of(base.inputs):
                continue
            tensors, usual = tensors_of(drawn.inputs), tensors_of(draw(base.shape).inputs)
            if not (tied := [place for place in self._places if not tensors[place].equal(usual[place])]):
                continue
            label = " and ".join(in_words(tensors[place], "other values").format(self._names[place]) for place in tied)
            probe = dataclasses.replace(drawn, label=label, varies=Varies.ARGUMENT, images=base.images)
            if isinstance(entry := self._unusual.answered(probe), Entry):
                entries.append(entry)
                self._without_effect -= set(tied)
        return entries

    def note_variety(self, entries: Sequence[Entry]) -> None:
        """Counts an argument that rejected all our values as checked, if the user's or the factory's inputs vary it."""
        calls = [tensors_of(entry.probe.inputs) for entry in entries if entry.probe.timed_shape]
        for place in self._without_effect & self._always_refused:
            first, *others = (call[place] for call in calls if len(call) == len(self._names))
            if any(first.shape == other.shape and not first.equal(other) for other in others):
                self._without_effect.remove(place)

    def _candidates(self, base: Probe) -> Iterator[OtherValue]:
        for others in other_values(base.inputs, base.images, self._comparisons).values():
            yield from (other for other in others if self._takes_integers or other.value.is_floating_point())

    def _vary_with_others(
        self, base: Probe, place: int, accepted: dict[int, list[tuple[OtherValue, Answer]]], usual_answer: Answer
    ) -> list[Entry]:
        """Varies one argument along with each other one, then with all, since it may matter only if another is set."""
        others = {index: values for index, values in accepted.items() if index != place}
        settings = [[other] for values in others.values() for other, _ in values]
        settings += [[values[0][0] for values in others.values()]] if len(others) > 1 else []
        for setting in settings:
            entries, before = [], self._sound_answer(base, setting, usual_answer)
            for other, _ in accepted[place] if before else ():
                if before and (answer := self._sound_answer(base, [*setting, other], usual_answer)):
                    entries += self._record_if_changed(base, [*setting, other], answer, before)
            if place not in self._without_effect:
                return entries
        return []

    def _probe(self, base: Probe, others: Sequence[OtherValue]) -> Probe:
        label = " and ".join(other.words.format(self._names[other.place]) for other in others)
        return dataclasses.replace(
            base,
            label=label if base.timed_shape else f"{label} at {base.label}",
            varies=Varies.ARGUMENT,
            inputs=with_values(base.inputs, others),
            timed_shape=False,
        )

    def _sound_answer(self, base: Probe, others: Sequence[OtherValue], usual: Answer) -> Answer | None:
        """Returns eager's answer with these values, or None if it rejects them or they make it non-finite."""
        answer = self._unusual.try_eager(self._probe(base, others))
        if isinstance(answer, str):
            return None
        is_spoilt = any(
            old.isfinite().all() and not new.isfinite().all() for new, old in zip(answer, usual, strict=True)
        )
        return None if is_spoilt else answer

    def _record_if_changed(
        self, base: Probe, others: Sequence[OtherValue], answer: Answer, before: Answer, *, shows_an_effect: bool = True
    ) -> list[Entry]:
        """Records the probe if it is new and `answer` differs from `before`. The last of `others` made the change."""
        if all(map(torch.equal, answer, before)):
            return []
        probe, entries = self._probe(base, others), []
        if (values := identity.of_values(probe.inputs)) not in self._recorded:
            if not isinstance(entry := self._unusual.recorded(probe, answer), Entry):
                return []
            self._recorded.add(values)
            entries.append(entry)
        if shows_an_effect:
            self._without_effect.discard(others[-1].place)
        return entries
