"""What `vitbench explain` prints."""

from rich.console import Console

from vitbench.core.presenting import severity, wording
from vitbench.core.presenting.console import plain, print_finding, print_table
from vitbench.features.explain.records import Explanation, Operator

_NEAR_LAYERS, _MOST_WEIGHTS, _MOST_OPERATORS, _OPERATOR_LETTERS = 5, 20, 15, 70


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
    if explanation.operators:
        header = [str(case.format), "calls", "eager", "calls", "where the time of a call goes"]
        console.print()
        print_table(console, header, [_operator_row(op) for op in explanation.operators[:_MOST_OPERATORS]], header[:-1])
    console.print()
    console.print(plain(explanation.summary, "bold"))
    if explanation.trace is not None:
        console.print(plain(f"Wrote {explanation.trace}, which Perfetto opens."))


def _operator_row(operator: Operator) -> list[str]:
    sides = [(operator.time_us, operator.calls), (operator.eager_time_us, operator.eager_calls)]
    cells = [[wording.duration(time_us) if time_us else "", f"{calls:g}" if calls else ""] for time_us, calls in sides]
    return [*cells[0], *cells[1], operator.name[:_OPERATOR_LETTERS]]
