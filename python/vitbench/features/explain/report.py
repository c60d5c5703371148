"""What `vitbench explain` prints."""

from rich.console import Console

from vitbench.core.presenting import severity, wording
from vitbench.core.presenting.console import plain, print_finding, print_paragraph, print_table
from vitbench.core.presenting.templating import template
from vitbench.features.explain.records import Explanation
from vitbench.records.finding import Finding
from vitbench.records.profile import ModuleTime, Operator

_NEAR_LAYERS, _MOST_WEIGHTS, _MOST_OPERATORS, _OPERATOR_LETTERS = 5, 20, 15, 70
_MODULES_ON_THE_PAGE = 40


def print_explanation(console: Console, explanation: Explanation) -> None:
    case, layers = explanation.case, explanation.layers
    console.print(plain(f"{case.id}  {case.route or ''}  {wording.verdict(case)}", "bold"))
    for attempt in case.attempts if case.artifact is None else ():
        if attempt.failure is not None and attempt.failure.detail:
            console.print(plain(f"\nThe end of what {attempt.route} said:", "bold"))
            console.print(plain(attempt.failure.detail.strip(), "dim"))
    for finding in severity.worst_first(case.findings):
        print_finding(console, finding, [], fails=wording.is_fault(finding, [case]))
    if layers:
        first = next((index for index, layer in enumerate(layers) if layer.differs), len(layers))
        # Show every layer near the first difference, and elsewhere only the outputs of the outer modules.
        shown = [
            [
                layer.module,
                layer.at,
                wording.error(layer.error) or "none",
                wording.error(layer.allowed),
                "differs" if layer.differs else "",
            ]
            for index, layer in enumerate(layers)
            if abs(index - first) <= _NEAR_LAYERS or (layer.at == "output" and layer.module.count(".") <= 1)
        ]
        console.print()
        print_table(console, ["module", "at its", "error", "allowed", ""], shown)
    if weights := explanation.weights:
        rows = [[weight.name, wording.error(weight.error)] for weight in weights[:_MOST_WEIGHTS]]
        more = [[f"and {len(weights) - len(rows)} more", ""]] if len(weights) > len(rows) else []
        console.print()
        print_table(console, ["weight that differs", "error" if any(row[1] for row in rows) else ""], rows + more)
    if added := explanation.added_errors:
        rows = [[layer.module, wording.error(layer.error)] for layer in added[:_MOST_OPERATORS]]
        console.print()
        print_table(console, [f"the worst of {len(added)} layers", "error that it adds"], rows)
    if explanation.modules:
        header = [str(case.format), "eager", "lost", "module, without its children"]
        console.print()
        print_table(console, header, [_module_row(row) for row in _shown_modules(explanation)], header[:-1])
        print_paragraph(console, _about_the_modules(explanation), "dim")
    if explanation.operators:
        header = [str(case.format), "calls", "eager", "calls", "where the time of a call goes"]
        console.print()
        print_table(console, header, [_operator_row(op) for op in explanation.operators[:_MOST_OPERATORS]], header[:-1])
    for cause in explanation.causes:
        remedy = "\n".join(filter(None, [f"{cause.remedy} {cause.outcome}", cause.command]))
        print_finding(
            console, Finding(cause.cause, cause.message, remedy), [*filter(None, [cause.module])], fails=False
        )
    console.print()
    console.print(plain(explanation.summary, "bold"))
    if explanation.trace is not None:
        console.print(plain(f"Wrote {explanation.trace}, which Perfetto opens."))


def _operator_row(operator: Operator) -> list[str]:
    sides = [(operator.time_us, operator.calls), (operator.eager_time_us, operator.eager_calls)]
    cells = [[wording.duration(time_us) if time_us else "", f"{calls:g}" if calls else ""] for time_us, calls in sides]
    return [*cells[0], *cells[1], operator.name[:_OPERATOR_LETTERS]]


def _shown_modules(explanation: Explanation, count: int = _MOST_OPERATORS) -> list[ModuleTime]:
    """Returns the modules that lose the most time against eager, and the costliest, in the order of their loss."""
    losing = [row for row in explanation.modules[: count // 2] if row.time_us > row.eager_time_us]
    shown = list(dict.fromkeys([*losing, *sorted(explanation.modules, key=lambda row: -row.time_us)]))[:count]
    return [row for row in explanation.modules if row in shown]


def _module_row(row: ModuleTime) -> list[str]:
    lost = wording.duration(row.time_us - row.eager_time_us) if row.time_us > row.eager_time_us else ""
    return [
        wording.duration(row.time_us),
        wording.duration(row.eager_time_us),
        lost,
        row.module or "(the model's own forward)",
    ]


def _about_the_modules(explanation: Explanation) -> str:
    shape = f"These are the times at {explanation.profiled_shape}. " if explanation.profiled_shape else ""
    unplaced = f"{explanation.unplaced_share:.0%} of the call could not be placed in a module."
    inferred = f" For another {explanation.inferred_share:.0%}, it was inferred from the order of eager's operators."
    return shape + unplaced + (inferred if (explanation.inferred_share or 0) >= 0.005 else "")


def page(explanation: Explanation) -> str:
    """Returns the explanation as one HTML page that works offline."""
    modules = _shown_modules(explanation, _MODULES_ON_THE_PAGE)
    return template("vitbench.features.explain", "explanation.html.jinja").render(
        explanation=explanation,
        verdict=wording.verdict(explanation.case),
        findings=severity.worst_first(explanation.case.findings),
        modules=[(row, _module_row(row)) for row in modules],
        longest_us=max((max(row.time_us, row.eager_time_us) for row in modules), default=0) or 1,
        about_the_modules=_about_the_modules(explanation) if modules else "",
        operators=[_operator_row(operator) for operator in explanation.operators[:_MOST_OPERATORS]],
        error=wording.error,
    )
