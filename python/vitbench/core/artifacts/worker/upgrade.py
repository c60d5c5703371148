"""Reads the probes of artifacts schema 1, which hold eager's answer and the truth, and no noise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from vitbench.core.reference.answers.answer_book import AnswerBook, Entry
from vitbench.core.reference.answers.estimated_noise import NoiseEstimate
from vitbench.core.reference.probes import promise
from vitbench.records.answers import Varies
from vitbench.records.job import UpgradeJob
from vitbench.records.limits import PLAIN_IMAGE_NOISE_FACTOR
from vitbench.records.manifest import HAZARDS_FILE, ModelFacts
from vitbench.records.words import Precision
from vitbench.worker import probes

Stored = Sequence[dict[str, Any]]


def run(job: UpgradeJob) -> ModelFacts:
    old, facts = probes.read(job.model.folder), job.model.facts
    book, outside = (
        AnswerBook(job.folder, old["names"], "upgraded"),
        probes.read(job.model.folder, HAZARDS_FILE)["probes"],
    )
    checked, hazards = from_schema_1(book, old["probes"], outside, job.model.reference.precision)
    checked_probes = [entry.probe for entry in checked]
    covers = promise.covered(checked_probes, promise.tensor_names(None, checked_probes[0].inputs), facts.size_step)
    return dataclasses.replace(facts, answers=dataclasses.replace(book.close(checked, hazards), covers=covers))


def from_schema_1(
    book: AnswerBook, checked: Stored, hazards: Stored, precision: Precision
) -> tuple[list[Entry], list[Entry]]:
    usual = [(probe["truth"], probe["eager"]) for probe in checked if not probe.get("plain")]
    estimate = NoiseEstimate(lambda: usual, probes.rounding_of(precision))

    def entry_of(stored: dict[str, Any], varies: Varies) -> Entry:
        probe = probes.from_stored({**stored, "varies": varies})
        if not stored["truth"]:
            return Entry(probe)
        room = stored.get("sensitivity", 1.0) * (
            PLAIN_IMAGE_NOISE_FACTOR if varies in (Varies.PLAIN, Varies.OUTSIDE) else 1.0
        )
        expected = estimate.expected((stored["truth"], stored["eager"]), stored["eager"], probe.images, room)
        return book.add(probe, expected, stored["eager"])

    return [entry_of(probe, _varies(probe)) for probe in checked], [
        entry_of(probe, Varies.OUTSIDE) for probe in hazards
    ]


def _varies(stored: dict[str, Any]) -> Varies:
    if stored.get("plain"):
        return Varies.PLAIN
    if stored.get("user_images"):
        return Varies.USERS
    return Varies.DRAWN if stored["timed_shape"] else Varies.SHAPE
