"""How far a shipped file's answers may lie from its pairs, for the simple checks that need no vitbench."""

from vitbench.judging.parity import Rule
from vitbench.records.evidence import Evidence
from vitbench.records.launch import Output

_OF_ITS_OWN_ERROR = 1.5


def allowances(evidence: Evidence, rule: Rule) -> list[list[float]]:
    """By probe and output, of a case that is right. The pairs hold eager's answers, so eager's own error is added.

    Only a lossy case is further off than the rule allows. It may be a little further off than it was here.
    """
    found = []
    for probe, eager in sorted(rule.eager.items()):
        checks = [check for check in evidence.checks if check.probe == probe and check.outputs]
        leeway = max(map(rule.leeway, checks), default=1)
        seen = [max((_error(check.outputs[index]) for check in checks), default=0.0) for index in range(len(eager))]
        found.append(
            [
                _error(eagers) + max(leeway * bound.allowed, _OF_ITS_OWN_ERROR * own)
                for bound, eagers, own in zip(rule.bounds, eager, seen, strict=True)
            ]
        )
    return found


def _error(output: Output) -> float:
    return output.distance.error if output.distance else 0.0
