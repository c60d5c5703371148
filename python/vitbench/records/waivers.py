"""Handles `--allow`, with which the user waives a check that could not be made."""

from collections.abc import Iterable
from dataclasses import replace

from vitbench.records.errors import UsageError, suggestion
from vitbench.records.finding import NON_FAILING_KINDS, WAIVABLE, Finding, Kind, as_a_subject

ALL = tuple(map(str, WAIVABLE))


def parse_waivers(lists: Iterable[str]) -> tuple[str, ...]:
    waivers = []
    for text in filter(None, (part.strip() for items in lists for part in str(items).split(","))):
        typed_kind, colon, subject = (part.strip() for part in text.partition(":"))
        kind = typed_kind.lower().replace("-", "_")
        if kind not in ALL:
            why = f"{kind} cannot be waived." if kind in map(str, Kind) else f"{typed_kind!r} is not a kind of finding."
            raise UsageError(
                f"{why}{suggestion(kind, ALL)} --allow takes {', '.join(ALL)}, each with a :SUBJECT or none."
            )
        if colon and not as_a_subject(subject):
            raise UsageError(f"{text!r} names no subject. Add one, or leave out the colon to waive all of that kind.")
        waivers.append(f"{kind}:{as_a_subject(subject)}" if colon else kind)
    return tuple(dict.fromkeys(waivers))


def waiver_for(finding: Finding) -> str:
    """Returns the `--allow` value that the finding needs for its case to pass, or "" if it needs none."""
    return finding.waiver or ("" if finding.kind in NON_FAILING_KINDS else str(finding.kind))


def applied(finding: Finding, allowed: Iterable[str]) -> Finding:
    """Returns the finding as it is reported: marked as waived, or with the flag that would waive it."""
    if not (waiver := waiver_for(finding)):
        return finding
    if {waiver, str(finding.kind)} & set(allowed):
        return replace(finding, waiver=waiver, waived=True, remedy=f"Waived by --allow {waiver}.")
    flag = f" To go without this check, give --allow {waiver}." if finding.kind in WAIVABLE else ""
    return replace(finding, waiver=waiver, remedy=f"{finding.remedy}{flag}".strip())
