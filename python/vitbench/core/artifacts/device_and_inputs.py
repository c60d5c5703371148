"""Whether a user's file was given the device and the inputs that it was made for. If not, it is not to blame."""

import dataclasses
from collections.abc import Sequence

from vitbench.records.case import Reference, Size, size_text
from vitbench.records.errors import Cause, Failure
from vitbench.records.user_file import FileFacts


def fill_from_other_files(file: FileFacts, all_files: Sequence[FileFacts]) -> FileFacts:
    """Fills in the precision, batch, size and device that a file does not declare, where the other files agree."""
    names = ("precision", "batch", "size", *(["device"] if file.saved_on is None else []))
    declared = {name: {getattr(facts, name) for facts in all_files} - {None} for name in names}
    return dataclasses.replace(file, **{name: min(values) for name, values in declared.items() if len(values) == 1})


def with_old_file_inputs(file: FileFacts, old: FileFacts) -> FileFacts:
    """Overrides a file's precision, batch and size with those of the older file that stands in for the model."""
    declared = {name: value for name in ("precision", "batch", "size") if (value := getattr(old, name)) is not None}
    return dataclasses.replace(file, **declared)


def devices_for(facts: FileFacts) -> list[str]:
    """Returns the default devices for a file, best first: where it was saved, unless its code names another."""
    saved_on_cpu = "cpu" if facts.saved_on == "cpu" else None
    is_from_a_gpu = facts.device in (None, "cuda") and (facts.saved_on or "").startswith("cuda")
    devices = (facts.saved_on, "cuda") if is_from_a_gpu else (facts.device or saved_on_cpu,)
    return [device.removesuffix(":0") for device in devices if device is not None]


def numbered(device: str) -> str:
    """Spells `cuda` as `cuda:0`, as torch's files do."""
    return "cuda:0" if device == "cuda" else device


def other_device(facts: FileFacts, device: str, lack_of_saved_device: str | None) -> Failure | None:
    """Returns a failure if the file was made for another device, or for one that this machine lacks."""
    if facts.loads_only_where_saved and lack_of_saved_device is not None:
        reason = f"The file was made for {facts.saved_on}, and torch loads it only where there is such a device."
        return Failure(Cause.MACHINE, reason, remedy=f"Check it with --device {facts.saved_on}, on such a machine.")
    if facts.device in (None, numbered(device), device.partition(":")[0]):
        return None
    return Failure(
        Cause.MACHINE, f"The file was made for {facts.device}.", remedy=f"Check it with --device {facts.device}."
    )


def other_inputs(facts: FileFacts, reference: Reference, size: Size) -> Failure | None:
    """Returns a failure if the file was made for another precision, batch or size than the reference's."""
    wanted = []
    if facts.precision is not None and facts.precision.dtype != reference.precision.dtype:
        wanted.append(f"--precision {facts.precision}")
    if facts.batch not in (None, reference.batch):
        wanted.append(f"--batch {facts.batch}")
    if facts.size is not None and facts.size != size:
        wanted.append(f"--size {size_text(facts.size)}")
    if not wanted:
        return None
    return Failure(
        Cause.USAGE,
        f"The file was made for other inputs: {' '.join(wanted)}.",
        remedy="Give those flags. Or give no such flag, and they are read from the file.",
    )


def other_instructions(needed: Sequence[str], features: Sequence[str]) -> Failure | None:
    """Returns a failure if this CPU lacks an instruction set that the file was compiled for."""
    here = {feature.replace("_", "") for feature in features}
    names = {"avx512": "avx512f", "amx_tile": "amxtile", "avx2": "avx2"}
    if lacking := [name for name in needed if name in names and names[name] not in here]:
        reason = f"It was compiled for a CPU with {', '.join(lacking)}, which this one lacks."
        return Failure(Cause.MACHINE, reason, remedy="Check it on a machine like that which compiled it.")
    return None
