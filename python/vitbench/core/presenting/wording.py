"""Formats the figures, headings and verdicts that all reports share."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vitbench.core.presenting import severity
from vitbench.core.speed import ranking
from vitbench.formats import CUSTOM
from vitbench.records.case import size_text
from vitbench.records.checklist import Topic
from vitbench.records.finding import ABOUT_THE_MEASUREMENT, GAPS, NON_FAILING_KINDS, WAIVABLE, Finding, Kind
from vitbench.records.gate import Exit, Gate
from vitbench.records.result import CaseResult, Change, Command, Environment, Release, Result, Shift
from vitbench.records.target import EAGER
from vitbench.records.words import Verdict, Weights, cosine_text

COLUMNS = ("format", "route", "latency", "vs eager", "images/s", "error / allowed", "verdict")
_NON_FAILING_KINDS = (
    *(kind for kind in NON_FAILING_KINDS if kind not in (Kind.REMOVED_API, Kind.RECOMPILES)),
    Kind.UNCHECKED,
    Kind.INPUTS_LEFT_OUT,
)
_WORSE = (
    *(Kind.HAZARD, Kind.EAGER_UNDER_LOAD, Kind.UNSOUND_DRAFT, Kind.UNCHECKED, Kind.RECOMPILES, Kind.ERROR_GREW),
    *(Kind.MEMORY, Kind.DEVICE_MEMORY, Kind.EXPORT_TIME, Kind.ARTIFACT_SIZE, Kind.FLOPS),
    *(Kind.STARTUP, Kind.CALL_MEMORY),
)
_GAPS_IN_WORDS: dict[str, str] = {Kind.INCOMPLETE: "not fully compared", Kind.SHORT_SOAK: "soaked too briefly"}
_CHANGES_IN_WORDS: dict[str, str] = {
    **{str(shift): shift for shift in Shift},
    Shift.NEW_WEIGHTS: "with new weights, whose answers are not compared",
    Kind.NOT_JUDGED: "not judged",
    Kind.ANSWERS_CHANGED: "with changed answers",
    Kind.ACCURACY_FELL: "with lower accuracy",
}
_WEIGHTS = {Weights.OWN: "its own weights", Weights.FILE: "weights from a file"}


def duration(microseconds: float) -> str:
    value, unit = next(
        ((microseconds / size, unit) for size, unit in ((1e6, "s"), (1e3, "ms")) if microseconds >= size),
        (microseconds, "µs"),
    )
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def error(value: float | None) -> str:
    """Formats a numerical error compactly, such as 1.2e-6."""
    return "" if value is None else "0" if value == 0 else f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e")


def verdict(case: CaseResult) -> str:
    """Formats the case's verdict. "ok?" means that it is right, but that its speed is inconclusive."""
    if case.verdict is None:
        return "not judged"
    unsettled = case.verdict is Verdict.OK and any(finding.kind == Kind.INCONCLUSIVE for finding in case.findings)
    expected = case.verdict is case.expected and case.verdict is not Verdict.OK
    return f"{case.verdict}{'?' if unsettled else ''}{' (expected)' if expected else ''}"


def by_reference(cases: Iterable[CaseResult]) -> list[list[CaseResult]]:
    groups: dict[object, list[CaseResult]] = {}
    for case in cases:
        precision = case.eager_precision or case.precision
        groups.setdefault((case.model, case.device, precision, case.batch, case.size, case.variant), []).append(case)
    return list(groups.values())


def sections(result: Result) -> list[list[CaseResult]]:
    """Groups the cases by reference, with one group for each table. `history` and `sweep` have no such tables."""
    return [] if result.command in (Command.HISTORY, Command.SWEEP) else by_reference(every_case(result))


def heading(case: CaseResult, environment: Environment) -> str:
    device = environment.device_name if case.device == "cuda" and environment.device_name else case.device
    weights = _WEIGHTS.get(case.weights, f"{case.weights} weights") if case.weights else None
    weights = None if case.weights == Weights.FILE and case.options else weights  # The options name the file.
    parts = [case.model, device, case.precision, f"batch {case.batch}", size_text(case.size), weights, case.options]
    return " · ".join(str(part) for part in parts if part)


def fastest(case: CaseResult, cases: Sequence[CaseResult]) -> str:
    """Returns "fastest" or "tie for fastest" if no correct case is measurably faster than this one, else ""."""
    ranks = ranking.ranks(cases)
    if sum(map(len, ranks)) < 2 or not any(case is leader for leader in ranks[0]):
        return ""
    return "fastest" if len(ranks[0]) == 1 else "tie for fastest"


def cells(case: CaseResult) -> list[str]:
    """Returns the case's table row, with one cell for each of `COLUMNS`."""
    latency = case.latency
    timing = ["", "", ""]
    if latency is not None:
        spread = "" if latency.spread_percent is None else f" ±{latency.spread_percent:.1f}%"
        rate = latency.images_per_second
        timing = [
            "" if latency.median_us is None else duration(latency.median_us) + spread,
            "" if latency.speedup is None else f"{latency.speedup:.2f}×",
            "" if rate is None else f"{rate:,.{0 if rate >= 100 else 1}f}",
        ]
    route = f"{case.route} (pinned)" if case.pinned else case.route or case.artifact or ""
    if case.format == CUSTOM:
        route = f"{case.route} ({case.file_format})" if case.file_format else str(case.route)
    route += f" in {case.precision}" if case.eager_precision else ""
    route += _threads(case)
    return [str(case.format), route.strip(), *timing, loss(case) or _errors(case), verdict(case)]


def _errors(case: CaseResult) -> str:
    """Formats "error / allowed", or says in words where the limits on single values give another outcome.

    Each value has its own limit, so a few small ones can be wrong in an output whose overall error is allowed.
    """
    if (parity := case.parity) is None or case.format == EAGER:
        return error(parity.error if parity else None)
    if parity.share_of_limit is not None and (parity.share_of_limit > 1) != (
        (parity.error or 0) > (parity.allowed or 0)
    ):
        return f"{error(parity.error)}, {'some values beyond' if parity.share_of_limit > 1 else 'within'} the limit"
    return f"{error(parity.error)} / {error(parity.allowed)}"


def covered(cases: Sequence[CaseResult]) -> list[str]:
    """Returns lines that say what the correct files were tested on. Files with equal coverage share a line."""
    by_coverage: dict[tuple[str, ...], list[str]] = {}
    for case in (case for case in cases if case.covers and case.format != EAGER):
        by_coverage.setdefault(case.covers, []).append(" ".join(filter(None, cells(case)[:2])))
    return [
        f"{'ok' if len(by_coverage) == 1 else 'For ' + ', '.join(names) + ', ok'} covers: {', '.join(coverage)}."
        for coverage, names in by_coverage.items()
    ] + _not_applicable(cases)


def _not_applicable(cases: Sequence[CaseResult]) -> list[str]:
    """Returns a line for each reason why checks did not apply, which names those checks."""
    subjects: dict[str, dict[str, None]] = {}
    for item in (item for case in cases if case.format != EAGER for item in case.checks if item.reason):
        name = f"speed {item.subject}".strip() if item.topic == Topic.SPEED else item.subject or item.topic
        subjects.setdefault(item.reason, {})[name] = None
    return [f"Does not apply: {', '.join(names)} ({reason})." for reason, names in subjects.items()]


def advice_to_explain(result: Result) -> list[str]:
    """Suggests `vitbench explain` for a broken or slow case, but only if the model's code, which it needs, is known."""
    has_a_model = any(case.format == EAGER and case.artifact is None for case in result.cases)
    verdicts = {case.verdict for case in result.cases if case.verdict is not case.expected}
    if result.command not in (Command.RUN, Command.CHECK) or not has_a_model:
        return []
    if Verdict.BROKEN in verdicts:
        return ["`vitbench explain` shows a broken case's whole error, and looks for the first layer that differs."]
    return ["`vitbench explain` shows where a slow case's time goes."] if Verdict.SLOW in verdicts else []


def loss(case: CaseResult) -> str:
    """Formats a lossy case's cosine and top-1 agreement, each as "measured / required by the budget"."""
    if (parity := case.parity) is None or parity.loss is None:
        return ""
    least_cosine, least_top1 = parity.loss.min_cosine, parity.loss.min_top1
    parts = []
    if parity.cosine is not None:
        parts.append(f"cosine {cosine_text(parity.cosine)}" + (f" / {least_cosine}" if least_cosine else ""))
    if parity.top1_agreement is not None and (least_top1 or not least_cosine):
        parts.append(f"same class {parity.top1_agreement:.1%}" + (f" / {least_top1:.1%}" if least_top1 else ""))
    return ", ".join(parts)


def findings_of(result: Result) -> dict[Finding, list[CaseResult]]:
    """Maps each finding to its cases, worst first. A comparison omits most findings of cases that are ok."""
    grouped: dict[Finding, dict[str, CaseResult]] = {}
    labelled = [
        replace(case, id=f"{case.id} on {release.label}") for release in result.releases for case in release.cases
    ]
    keep_all = result.command.is_a_night or result.command is Command.TUNE
    for case in labelled or result.cases:
        for finding in case.findings:
            if keep_all or finding.waived or case.verdict is not Verdict.OK or finding.kind in ABOUT_THE_MEASUREMENT:
                grouped.setdefault(finding, {})[case.id] = case
    ordered = sorted(
        grouped, key=lambda finding: (not is_fault(finding, grouped[finding].values()), severity.rank(finding))
    )
    return {finding: list(grouped[finding].values()) for finding in ordered}


def brief_findings(result: Result) -> tuple[dict[Finding, list[CaseResult]], list[str]]:
    """Returns the findings and notes for a log or job summary. `sweep` and `tune` only count their many minor ones."""
    findings = findings_of(result)
    if result.command not in (Command.SWEEP, Command.TUNE):
        return _merge_hazards(findings), list(result.notes)
    quiet = (Verdict.OK, Verdict.SLOW) if result.command is Command.TUNE else (Verdict.OK,)
    shown = {
        finding: cases
        for finding, cases in findings.items()
        if finding.kind in GAPS
        or finding.waived
        or any(case.verdict not in quiet or case.id == result.best for case in cases)
    }
    omitted = Counter(finding.kind for finding, cases in findings.items() if finding not in shown for _ in cases)
    counts = ", ".join(f"{kind} {count}" for kind, count in omitted.most_common())
    return shown, [
        *([f"The result file and --html hold the other findings: {counts}."] if omitted else []),
        *result.notes,
    ]


def _merge_hazards(findings: dict[Finding, list[CaseResult]]) -> dict[Finding, list[CaseResult]]:
    """Merges all hazard findings into one, as most files of a format have the same hazards apart from a size."""
    hazards = [finding for finding in findings if finding.kind is Kind.HAZARD]
    if len(hazards) < 2:
        return findings
    first, cases = hazards[0], [case for hazard in hazards for case in findings[hazard]]
    message = (
        "Each goes wrong on some inputs that it was not exported for. The result file and --html say which.\n"
        f"For example, {findings[first][0].id}: {first.message}"
    )
    return {
        **{other: affected for other, affected in findings.items() if other not in hazards},
        replace(first, message=message): cases,
    }


def is_fault(finding: Finding, cases: Iterable[CaseResult]) -> bool:
    """Returns whether the finding is a reason why one of its cases does not pass, rather than a remark."""
    if finding.waiver:
        return not finding.waived
    if finding.kind in GAPS:
        return True
    return finding.kind not in _NON_FAILING_KINDS and any(
        case.verdict not in (Verdict.OK, case.expected or Verdict.OK) for case in cases
    )


def tally(cases: Iterable[CaseResult]) -> str:
    counts = Counter(verdict(case).replace("ok?", "ok with its speed unsettled") for case in cases)
    return ", ".join(f"{count} {word}" for word, count in counts.most_common())


def setting(environment: Environment) -> str:
    """Describes the environment in one line: versions, device and threads."""
    threads = environment.threads and f"{environment.threads} thread{'s' if environment.threads > 1 else ''}"
    parts = [
        environment.torch and f"torch {environment.torch}",
        environment.python and f"Python {environment.python}",
        environment.device_name,
        environment.driver and f"driver {environment.driver}",
        threads,
        environment.cuda_graphs and "CUDA graphs",
    ]
    return " · ".join(str(part) for part in parts if part)


def settings(result: Result) -> list[str]:
    """Returns a line that describes the environment for each release, or one line for a diff or a single run."""
    if result.command is Command.DIFF:
        old, new = result.releases
        return [f"{old.label} ({str(old.environment.commit)[:10]}) against {new.label} · {setting(new.environment)}"]
    return [setting(release.environment) for release in result.releases] or [setting(result.environment)]


RELEASE_MEASURES = ("verdict", "route", "error", "latency", "vs first", "export")


def release_cells(release: Release, id: str) -> list[str]:
    """Returns the cells of case `id` under one release, with one for each of `RELEASE_MEASURES`."""
    case = next((case for case in release.cases if case.id == id), None)
    if case is None:
        return ["absent", *[""] * (len(RELEASE_MEASURES) - 1)]
    ratio, latency = release.ratios.get(id), case.latency
    export_costs = [f"{case.export_seconds:.1f} s"] if case.export_seconds is not None else []
    export_costs += [megabytes(case.artifact_bytes)] if case.artifact_bytes is not None else []
    return [
        verdict(case),
        case.route or "",
        error(case.parity.error if case.parity else None),
        duration(latency.median_us) if latency and latency.median_us else "",
        f"{ratio.value:.3f}×{ratio.interval_text}" if ratio else "",
        ", ".join(export_costs),
    ]


def release_rows(releases: Sequence[Release], cases: Sequence[CaseResult]) -> list[list[str]]:
    """Returns a row for each case and non-empty measure: the format, the measure, and a cell for each release."""
    rows = []
    for case in cases:
        columns = [release_cells(release, case.id) for release in releases]
        filled = [
            [measure, *values] for measure, *values in zip(RELEASE_MEASURES, *columns, strict=True) if any(values)
        ]
        rows += [[target(case) if index == 0 else "", *row] for index, row in enumerate(filled)]
    return rows


def every_case(result: Result) -> list[CaseResult]:
    """Returns one case for each id, from the newest release that has it."""
    return list(
        {
            case.id: case for case in [*(case for release in result.releases for case in release.cases), *result.cases]
        }.values()
    )


def target(case: CaseResult) -> str:
    """Names the case by its format, with any pinned route, non-eager precision and thread count."""
    name = f"{case.format}:{case.route}" if case.pinned else str(case.format)
    return (f"{name} in {case.precision}" if case.eager_precision else name) + _threads(case)


def _threads(case: CaseResult) -> str:
    return f" ({case.threads} thread{'s' * (case.threads > 1)})" if case.threads else ""


def name(case: CaseResult) -> str:
    """Names the case within its table. The files of `check` may share a format, so they go by their file names."""
    return case.artifact if case.route is None and case.artifact else target(case)


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def shared_changes(result: Result, gate: Gate) -> dict[tuple[Exit, str, str], list[str]]:
    """Groups the ids of the changed cases by (exit code, title, message), with the failing changes first."""
    many_machines = len({change.machine for change in result.changes or ()}) > 1
    grouped: dict[tuple[Exit, str, str], list[str]] = {}
    for change in sorted(result.changes or (), key=lambda change: gate.of_change(change) or len(Exit)):
        since = f" since {re.sub(r'T.*', '', change.since)}" if change.since else ""
        since += f" at the latest (not in {change.after})" if change.after else ""
        where = f" on {change.machine}" if many_machines else ""
        title = f"{change.change}{since}{where}{'' if change.current else ' (fails nothing)'}"
        grouped.setdefault((gate.of_change(change), title, change.message), []).append(change.id)
    return grouped


def headline(result: Result, gate: Gate) -> str:
    """Returns the report's summary, with what was waived and the --allow flag that would waive what was not checked."""
    findings = [finding for case in every_case(result) for finding in case.findings if finding.waiver]
    waived = dict.fromkeys(finding.waiver for finding in findings if finding.waived)
    failing = (case for case in every_case(result) if case.verdict is None and gate.of_row(case, result) is Exit.USAGE)
    unchecked = (finding for case in failing for finding in case.findings if finding.kind in WAIVABLE)
    flag = ",".join(dict.fromkeys(finding.waiver for finding in unchecked if finding.waiver and not finding.waived))
    return (
        _summary(result, gate)
        + (f" Waived: {', '.join(waived)}." if waived else "")
        + (f" To go without what was not checked, give --allow {flag}" if flag else "")
    )


def _summary(result: Result, gate: Gate) -> str:
    """Says in one sentence whether the result passes, and in another what was left unchecked."""
    gaps = [gap.message for case in result.cases for gap in case.findings if gap.kind in GAPS and not gap.waived]
    more = " The findings name what else was left out." if len(set(gaps)) > 1 else ""
    code = gate.of_result(result)
    if result.command is Command.TUNE:
        return _winner(result, gate) + (f" It is incomplete: {gaps[0]}{more}" if gaps and code is Exit.USAGE else "")
    if code is Exit.USAGE:
        return f"Incomplete: {_failures(result, gate)}." + (f" {gaps[0]}{more}" if gaps else "")
    if code is not Exit.OK:
        return f"Fails: {_failures(result, gate)}." + (f" It is also incomplete: {gaps[0]}{more}" if gaps else "")
    passes = f"Passes{' (--fail-on none)' if gate.lenient else ''}"
    if gaps:
        return f"{passes}, but is incomplete: {tally(result.cases)}. {gaps[0]}{more}"
    if gate.lenient or result.command.is_a_night or result.accepted:
        excused = _changes_in_words(change for change in result.changes or () if _is_notable(change))
        return f"{passes}: {tally(result.cases)}.{f' Changes that fail nothing: {excused}.' if excused else ''}"
    failing = [case for case in result.cases if Gate().of_case(case) is not Exit.OK]
    untimed = "" if any(case.latency for case in result.cases) else " Nothing was timed."
    if caveats := _caveats(result):
        return f"{passes}, but {caveats}.{f' A run fails on {tally(failing)}.' if failing else ''}{untimed}"
    return f"{passes}: nothing got worse{f', but a run fails on {tally(failing)}' if failing else ''}.{untimed}"


def _caveats(result: Result) -> str:
    """Lists the reasons why a passing comparison cannot claim that nothing got worse."""
    unsettled = {
        case.id for case in every_case(result) for finding in case.findings if finding.kind == Kind.INCONCLUSIVE
    }
    caveats = [f"the speed of {len(unsettled)} case{'s' * (len(unsettled) > 1)} is not settled"] if unsettled else []
    # A cost that fell has a ratio below 1, and a new finding has no ratio.
    not_better = (change for change in result.changes or () if change.current and (change.ratio or 1) >= 1)
    cases_by_kind = Counter(change.change for change in not_better if change.change in _WORSE)
    caveats += [f"{cases} gained {kind}" for kind, cases in cases_by_kind.items()]  # For example, "2 gained hazard".
    if excused := _changes_in_words(change for change in result.changes or () if _is_notable(change)):
        caveats.append(f"it lists changes that fail nothing: {excused}")
    return "; ".join(caveats)


def _is_notable(change: Change) -> bool:
    """Returns whether the change would fail if it were current and no flag excused it, or is one of new weights."""
    return change.change == Shift.NEW_WEIGHTS or Gate().of_change(replace(change, current=True)) is not Exit.OK


def _changes_in_words(changes: Iterable[Change]) -> str:
    counts = Counter(change.change for change in changes)
    return "; ".join(f"{count} {_CHANGES_IN_WORDS.get(word, f'gained {word}')}" for word, count in counts.most_common())


def _failures(result: Result, gate: Gate) -> str:
    """Summarises the changes and cases that fail the gate, as counts."""
    worse = _changes_in_words(change for change in result.changes or () if gate.of_change(change) is not Exit.OK)
    rows = [case for case in result.cases if gate.of_row(case, result) is not Exit.OK]
    parts = [worse] if worse else []
    parts += _failure_counts(rows, result, gate)
    return "; ".join(parts) or "a case could not be judged"


def _failure_counts(rows: Sequence[CaseResult], result: Result, gate: Gate) -> list[str]:
    """Counts the failing cases by verdict, or by kind of finding where only a finding fails them."""
    default_gate = replace(gate, fail_on=frozenset())

    def fails_by_finding(case: CaseResult) -> bool:
        verdict_counts = case.verdict is None or result.command.is_a_night or result.accepted
        return case.verdict not in gate.fail_on and not (verdict_counts and default_gate.of_verdict(case))

    by_finding, failing_kinds = list(filter(fails_by_finding, rows)), {*gate.fail_on, *GAPS}
    kinds = Counter(
        kind for case in by_finding for kind in sorted({finding.kind for finding in case.findings} & failing_kinds)
    )
    others = [case for case in rows if not fails_by_finding(case)]
    return [
        *([tally(others)] if others else []),
        *(
            f"{count} {kind} (--fail-on {kind})"
            if kind in gate.fail_on
            else f"{count} {_GAPS_IN_WORDS.get(kind, kind)}"
            for kind, count in kinds.items()
        ),
    ]


def _winner(result: Result, gate: Gate) -> str:
    """Returns the headline of `tune`, which names the fastest correct case or says why there is none."""
    if unjudged := next((case for case in result.cases if case.id == result.best and case.verdict is None), None):
        return f"Incomplete: the fastest case, {target(unjudged)}, was not fully checked."
    ranks = ranking.ranks(filter(gate.can_win_tuning, result.cases))
    if not ranks or ranks[0][0].id != result.best:
        if result.best is None and gate.of_result(result) is Exit.USAGE:
            return "Incomplete: no case could be both checked and timed against eager, so there is no winner."
        conditions = f" and passes --fail-on {','.join(sorted(gate.fail_on))}" if gate.fail_on else ""
        conditions += f" and has a p99 within {duration(result.max_p99_us)}" if result.max_p99_us else ""
        is_late = any(finding.kind == Kind.STARTUP for case in result.cases for finding in case.findings)
        conditions += " and starts within --max-startup" * is_late
        tried = tally(case for case in result.cases if case.format != EAGER) or "none was tried"
        return f"The winner fails --fail-on: {tried}." if result.best else f"No file is right{conditions}: {tried}."
    best, *tied = ranks[0]
    speedup = ranking.speedup_of(best)
    has_batches = len({case.batch for case in result.cases}) > 1

    def label(case: CaseResult) -> str:
        return f"{target(case)} at batch {case.batch}" if has_batches else target(case)

    assert best.latency is not None
    figures = [f"{best.latency.images_per_second:,.1f} images/s"] if has_batches else []
    figures += [f"a p99 of {duration(best.latency.p99_us)}"] if result.max_p99_us and best.latency.p99_us else []
    tie = f", in a tie with {', '.join(map(label, tied))}" if tied else ""
    more = f", with {' and '.join(figures)}" if figures else ""
    caveat = " Its p99 is not settled." if any(finding.kind == Kind.TOO_FEW_CALLS for finding in best.findings) else ""
    slower = " No file beat eager." if speedup < 1 else ""
    return f"Fastest: {label(best)}, at {speedup:.2f}× eager{more}{tie}.{slower}{caveat}"


def particulars(environment: Environment) -> dict[str, object]:
    """Flattens the environment into labels and values for display, without the empty ones."""
    fields = {name.replace("_", " "): value for name, value in vars(environment).items() if not isinstance(value, dict)}
    fields |= environment.allocator or {}
    return {name: value for name, value in {**fields, **environment.libraries}.items() if value}
