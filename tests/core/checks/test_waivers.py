"""Only a closed list of findings may stand beside exit 0, and `--allow` is the only other way there."""

from collections import Counter
from dataclasses import replace

import pytest

from fake_launcher import FakeLauncher, ready
from vitbench.core.parity.other_precision import _missed_limit
from vitbench.core.pipeline.pipeline import judged
from vitbench.core.presenting import wording
from vitbench.records.case import Budget
from vitbench.records.errors import UsageError
from vitbench.records.finding import CHANGES, FAULTS, NON_FAILING_KINDS, NOT_CHECKED, Finding, Kind, not_checked
from vitbench.records.gate import Exit, Gate
from vitbench.records.other_precision import ByDefault, OtherPrecision
from vitbench.records.result import Command, Parity
from vitbench.records.waivers import parse_waivers
from vitbench.reports import html, junit, markdown


def test_every_kind_of_finding_is_in_exactly_one_list():
    assert Counter([*FAULTS, *NOT_CHECKED, *NON_FAILING_KINDS, *CHANGES]) == Counter(list(Kind))


def result_with(options, format="fx", **changes):
    eager, file = ready(format)
    return judged(FakeLauncher().observer(**options), [[eager, replace(file, **changes)]], Command.RUN).result


@pytest.mark.parametrize("kind", Kind)
def test_no_other_kind_stands_beside_exit_0(kind):
    code = Gate().of_result(result_with({"parity_only": True}, findings=(Finding(kind, "said"),)))
    assert (code is Exit.OK) == (kind in NON_FAILING_KINDS)


def test_the_closing_line_gives_the_flag_and_every_report_lists_what_it_waived():
    gaps = tuple(
        not_checked(Kind.UNCHECKED, name, "It was not checked.", "") for name in ("batch['Mask']", "argument 2")
    )
    unchecked = result_with({}, findings=gaps)
    assert Gate().of_result(unchecked) is Exit.USAGE
    assert Gate(lenient=True).of_result(unchecked) is Exit.USAGE
    assert unchecked.cases[1].latency is not None
    flag = wording.headline(unchecked, Gate()).partition("--allow ")[2]
    assert flag == "unchecked:batch.mask,unchecked:argument_2"

    assert Gate().of_result(result_with({"allow": ("unchecked:argument_2",)}, findings=gaps)) is Exit.USAGE
    waived = result_with({"allow": parse_waivers([flag])}, findings=gaps)
    assert Gate().of_result(waived) is Exit.OK
    for report in (markdown, html, junit):
        assert "Waived by --allow unchecked:batch.mask" in report.render(waived, Gate())


def test_waivers_are_read_as_people_type_them():
    assert parse_waivers([" Lossy-By-Default , UNCHECKED: Grid", "unchecked:grid,"]) == (
        "lossy_by_default",
        "unchecked:grid",
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [("wrong_output", "cannot be waived"), ("uncheked", "Did you mean unchecked"), ("unchecked:", "no subject")],
)
def test_a_waiver_that_means_nothing_is_refused(text, said):
    with pytest.raises(UsageError, match=said):
        parse_waivers([text])


@pytest.mark.parametrize(
    ("cosine", "options", "code"),
    [
        (0.999, {}, Exit.OK),
        (0.9, {}, Exit.USAGE),
        (0.9, {"allow": ("lossy_by_default",)}, Exit.OK),
        (0.9, {"sets_the_runtime": True}, Exit.OK),
    ],
)
def test_a_runtimes_defaults_may_not_lose_much_unless_somebody_sets_them(cosine, options, code):
    seen = OtherPrecision(by_default=ByDefault("f32", 0.1, cosine))
    result = result_with(options, "openvino", elsewhere=seen)
    assert Gate().of_result(result) is code
    assert Kind.LOSSY_BY_DEFAULT in [finding.kind for finding in result.cases[1].findings]


@pytest.mark.parametrize(
    ("budget", "own_cosine", "missed"),
    [
        (Budget(0.999), 1.0, True),
        (Budget(0.99), 1.0, False),
        (Budget(0.99), 0.992, True),
        (Budget(min_top1=0.95), 1.0, True),
        (Budget(min_top1=0.85), 1.0, False),
        (Budget(max_accuracy_drop=1), 1.0, True),
    ],
)
def test_with_a_budget_the_defaults_are_held_to_that(budget, own_cosine, missed):
    assert bool(_missed_limit(ByDefault("f32", 0.1, 0.995, 0.9), budget, Parity(cosine=own_cosine))) == missed
