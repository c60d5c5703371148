"""The bound where nothing shows how far rounding moves a model's answers."""

import dataclasses

from vitbench.records.finding import Finding, Kind
from vitbench.records.manifest import ModelFacts
from vitbench.records.words import Precision

_FLOORS = 5


def with_a_fixed_bound(facts: ModelFacts, precision: Precision, stand_in: str) -> ModelFacts:
    allowed = _FLOORS * precision.floor
    message = (
        f"There is no model, and so no float64 truth: the answers of {stand_in} stand in for it. Nothing shows how far "
        f"rounding moves them, so a fixed error of {allowed:.2g} of each output's RMS value is allowed: {_FLOORS} "
        f"times the floor of {precision}, as both sides round. A smaller fault passes, and so does one in values that "
        "are small beside the others."
    )
    note = Finding(Kind.NO_TRUTH, message, "Check against the model's code as well, where you can.")
    return dataclasses.replace(facts, fixed_allowed=allowed, findings=(note, *facts.findings))
