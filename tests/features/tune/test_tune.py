"""`vitbench tune`: what it tries, whom it lets win, and what it prints."""

import re
import shlex
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import made_up
from driving import kinds
from fake_launcher import FakeLauncher, ready
from vitbench.cli.main import main
from vitbench.core.planning.cases import Request
from vitbench.core.planning.selection import parse_selection
from vitbench.core.planning.specs import parse_model
from vitbench.core.presenting import wording
from vitbench.features.tune import plots as tradeoff
from vitbench.features.tune import standings
from vitbench.features.tune.candidates import Machine, export_stages, plan_tuning
from vitbench.features.tune.command import reason_to_skip_export
from vitbench.features.tune.elimination import Race
from vitbench.formats import FORMATS
from vitbench.formats.description import Format, Route
from vitbench.records.case import Budget
from vitbench.records.errors import UsageError
from vitbench.records.gate import Exit, Gate, parse_gate
from vitbench.records.result import Accuracy, Parity, Result
from vitbench.records.words import Verdict
from vitbench.reports import html

BUDGET = {"min_cosine": 0.9, "inputs": __file__}
TIMED = ("--rounds=1", "--patience=0", "--margin=100000", "--json=out.json")


def planned(device="cpu", installed=True, **keys):
    machine = Machine(lambda _: device, lambda _: "1" if installed else None, ["avx512_bf16"])
    plan = plan_tuning(Request((parse_model("timm:vit"),), None, parse_selection(keys)), machine)
    assert len({case.reference for case in plan.cases}) == 1 and plan.cases[0].is_eager
    return {f"{case.target} {case.precision}" for case in plan.cases[1:]}, plan.left_out


def test_a_new_route_joins_by_its_description_or_is_named_as_left_out(monkeypatch):
    int4 = Route("int4", "model", only_when_pinned=True, lossy=True, needs=("squeezer",), devices=("cpu",))
    monkeypatch.setitem(FORMATS, "fx", Format("fx", (Route("save", "model"), int4)))
    assert {"fx float32", "fx:int4 float32", "fx bfloat16", "torchscript:trace float32"} <= planned(**BUDGET)[0]
    for keys, why in [
        ({}, "no budget"),
        ({"installed": False, **BUDGET}, "pip install squeezer"),
        ({"device": "cuda", **BUDGET}, "not for cuda"),
    ]:
        tried, left_out = planned(**keys)
        assert why in left_out["fx:int4"] and not any("int4" in each for each in tried)
    assert planned(format="fx", **BUDGET)[0] == {"fx float32", "fx:int4 float32", "fx bfloat16"}


def test_lower_precisions_need_a_budget_and_the_hardware_unless_they_are_named():
    def precisions(**keys):
        return {each.split()[1] for each in planned(format="fx", **keys)[0]}

    assert precisions() == {"float32"} and precisions(**BUDGET) == {"float32", "bfloat16"}
    assert "exact" in planned(format="onnx:int8", precision="fp32,bf16", **BUDGET)[1]["bfloat16"]
    assert "no instructions" in planned(**BUDGET)[1]["float16"]
    assert precisions(precision="fp16,fp32", **BUDGET) == {"float32", "float16"}
    assert precisions(device="cuda", **BUDGET) == {"float16"}
    assert precisions(device="cuda", precision="fp32", **BUDGET) == {"float32", "tf32", "float16", "bfloat16"}


@pytest.mark.parametrize(("keys", "said"), [({"size": "32,64"}, "one --size"), ({"precision": "fp32,bf16"}, "budget")])
def test_what_cannot_be_ranked_against_one_eager_is_refused(keys, said):
    with pytest.raises(UsageError, match=said):
        planned(**keys)


def ranked(launcher, gate=None, batches=(1,), max_p99_us=None, **options):
    race = Race(launcher.observer(**options), gate or Gate(), max_p99_us)
    return race.run(race.entered([], [ready("torchscript", "fx", "aoti", batch=each) for each in batches]))


def test_what_is_slow_to_make_waits_and_is_made_only_if_it_could_win():
    machine = Machine(lambda _: "cpu", lambda _: "1", ["avx512_bf16"])
    plan = plan_tuning(Request((parse_model("timm:vit"),), None, parse_selection(BUDGET)), machine)
    held_back = {str(case.target): case for case in plan.held_back}
    assert {"aoti:max_autotune", "onnx:int8_mixed"} <= held_back.keys()
    assert "onnx in bfloat16" in plan.left_out

    def why(target, fx_us, **changes):
        rows = ranked(FakeLauncher({"aoti": 900, "fx": fx_us})).cases
        return reason_to_skip_export(held_back[target], [*rows[:3], replace(rows[3], **changes)], rows[2:3])

    assert why("aoti:max_autotune", 800) is None
    assert "could not win" in why("aoti:max_autotune", 300)
    int8 = {"format": "onnx", "route": "int8", "pinned": True}
    assert "not beyond the budget" in why("onnx:int8_mixed", 1000, **int8)
    assert why("onnx:int8_mixed", 1000, verdict=Verdict.BROKEN, **int8) is None
    assert "could not win" in why("onnx:int8_mixed", 300, verdict=Verdict.BROKEN, **int8)


@pytest.mark.parametrize(("device", "first"), [("cpu", {"onnx", "openvino"}), ("cuda", {"aoti"})])
def test_the_likely_winners_come_first_and_nothing_is_lost(device, first):
    machine = Machine(lambda _: device, lambda _: "1", [])
    plan = plan_tuning(Request((parse_model("timm:vit"),), None, parse_selection(BUDGET)), machine)
    steps = export_stages(plan)
    assert {case.target.format for case in steps[0]} == {"eager", *first}
    assert Counter(case for step in steps for case in step) == Counter([*plan.cases, *plan.held_back])


BATCHES = {
    ("aoti", 1): 500,
    ("aoti", 4): 1500,
    ("aoti", 16): 5000,
    **dict.fromkeys(("eager", "fx", "torchscript"), 20_000),
}


@pytest.mark.parametrize(
    ("limit_us", "late_share", "best", "called"),
    [
        (None, {}, "aoti/b16", []),
        (2000, {}, "aoti/b4", ["aoti b4"]),
        (2000, {("aoti", 4): 0.05}, "aoti", ["aoti b4", "aoti b1"]),
        (400, {}, None, []),
    ],
)
def test_the_batch_with_the_most_images_a_second_inside_the_limit_wins(limit_us, late_share, best, called):
    result = ranked(launcher := FakeLauncher(BATCHES, late_share), batches=(1, 4, 16), max_p99_us=limit_us)

    assert result.best == best
    assert [case for step, case in launcher.log if step == "serve"] == called
    assert Gate().of_result(result) == (Exit.OK if best else Exit.BROKEN)
    assert all(case.latency.p99_calls >= 459 for case in result.cases if called and case.id == best)
    assert ("limit" in str(tradeoff.throughput_plot(result).limit)) == (limit_us is not None)
    assert "images a second against p99" in html.render(result, Gate())


def test_a_p99_that_is_too_close_to_call_is_said_to_be():
    launcher = FakeLauncher(BATCHES, {("aoti", 1): 0.008})
    result = ranked(launcher, max_p99_us=600, patience_seconds=12)

    assert [case for step, case in launcher.log if step == "serve"] == ["aoti b1"] * 3
    assert "too few calls" in result.cases[-1].findings[-1].message
    assert "Its p99 is not settled" in wording.headline(result, Gate())


def test_the_fastest_right_case_wins_and_a_wrong_one_costs_only_its_row():
    result = ranked(FakeLauncher({"aoti": 300, "fx": 500, "torchscript": 2000}, errors={"aoti": 0.5}))
    assert result.best == "fx"
    assert Gate().of_result(result) == Exit.OK
    rows = [(row[0], row[1], row[-1]) for row in standings.table(result.cases, Gate())[1:]]
    assert rows == [("1", "fx", "ok"), ("2", "torchscript", "ok?"), ("", "aoti", "broken"), ("", "eager", "ok")]


@pytest.mark.parametrize("allow", [(), ("inconclusive",)])
def test_a_machine_that_is_too_busy_for_a_ranking_exits_2(allow):
    result = ranked(FakeLauncher(observed={"eager": {"is_too_busy": True}}), allow=allow)
    assert result.best is None
    assert Gate().of_result(result) is Exit.USAGE


def test_a_file_that_starts_too_slowly_cannot_win():
    launcher = FakeLauncher({"fx": 300, "torchscript": 500}, observed={"fx": {"startup_us": 5e6}})
    assert ranked(launcher, max_startup_seconds=1).best == "torchscript"


def test_a_winner_that_is_slower_than_eager_exits_3():
    result = ranked(FakeLauncher({"fx": 2000, "torchscript": 3000, "aoti": 4000}))
    assert result.best == "fx"
    assert Gate().of_result(result) is Exit.SLOW


def test_eager_never_wins():
    result = ranked(FakeLauncher(errors=dict.fromkeys(("aoti", "fx", "torchscript"), 0.5)))
    assert result.best is None
    assert Gate().of_result(result) == Exit.BROKEN
    assert wording.headline(result, Gate()) == "No file is right: 3 broken."
    slow = FakeLauncher(dict.fromkeys(("aoti", "fx", "torchscript"), 2000))
    assert "No file beat eager" in wording.headline(ranked(slow), Gate())
    assert ranked(slow, parse_gate(["slow"])).best is None


def test_only_a_tie_gets_more_rounds_and_it_is_shown_as_one():
    launcher = FakeLauncher({"aoti": lambda n: 500 + 20 * (n % 2), "fx": lambda n: 521 - 20 * (n % 2)})
    result = ranked(launcher)
    assert {keys for step, keys in launcher.log if step == "round"} == {"eager torchscript fx aoti", "eager fx aoti"}
    assert launcher.log.count(("round", "eager torchscript fx aoti")) == 1
    assert [row[0] for row in standings.table(result.cases, Gate())[1:]] == ["1 (tie)", "1 (tie)", "3", ""]
    assert "in a tie with" in wording.headline(result, Gate())


@pytest.mark.parametrize(("slowdown", "marks"), [(1.005, ["tie for fastest"] * 2), (1.5, ["fastest"])])
def test_a_run_marks_one_case_as_fastest_only_if_it_is_measurably_so(tmp_path, capsys, slowdown, marks):
    cases = [made_up.case(name, each, noise=0.02, model="vit") for name, each in [("a", 1), ("b", slowdown)]]
    assert main(["report", str(made_up.write(tmp_path / "run.json", made_up.result(cases)))]) == 0
    assert re.findall(r"(?:tie for )?fastest", capsys.readouterr().out) == marks


def test_the_plot_puts_the_fast_above_and_the_wrong_beyond_the_line_and_names_stay_text():
    result = ranked(FakeLauncher({"aoti": 300, "fx": 500}, errors={"aoti": 0.5}))
    plot = tradeoff.plot(result.cases)
    aoti, fx, *_ = plot.marks
    assert aoti.y < fx.y and fx.x < plot.limit[0] < aoti.x
    page = html.render(replace(result, cases=tuple(replace(each, format="<i>") for each in result.cases)), Gate())
    assert page.count("<circle") == 4 and "<i>" not in page


@pytest.mark.parametrize(
    ("budget", "label"),
    [
        (Budget(min_cosine=0.97), "budget 0.97"),
        (Budget(max_accuracy_drop=1.5), "budget 1.5 points"),
        (Budget(min_top1=0.9), "budget 0.9"),
    ],
)
def test_the_plots_limit_is_the_users_budget(budget, label):
    result = ranked(FakeLauncher({"aoti": 300, "fx": 500}))
    measured = {"parity": Parity(cosine=0.99, top1_agreement=0.95), "accuracy": Accuracy(1000, 0.9, 0.9, (-0.01, 0.01))}
    cases = tuple(replace(case, **measured) for case in result.cases)
    plot = tradeoff.plot(cases, budget=budget)
    assert all(mark.x < plot.limit[0] for mark in plot.marks)
    assert f">{label}<" in html.render(replace(result, cases=cases, budget=budget), Gate())


@pytest.fixture(scope="module")
def tune(shared_project):
    generator = np.random.default_rng(0)
    images = generator.normal(size=(6, 3, 32, 32)) + 2 * generator.normal(size=(6, 3, 1, 1))
    np.save(shared_project.folder / "images.npy", images.astype(np.float32))
    flags = ("tiny.py:vit", "--inputs=images.npy", "--min-cosine=0.99", *TIMED)
    return lambda *more, **environment: shared_project("tune", *flags, *more, **environment)


def test_it_names_the_ship_command_and_a_second_time_reuses_the_files(tune, shared_project):
    flags = ("--device=cpu", "--format=torchscript:trace", "--precision=fp32,bf16", "--artifacts=my files")
    ran = tune(*flags, "--html=page.html")
    lowered = ran.case("bfloat16")
    assert ran.code == 0
    assert lowered["verdict"] == "ok"
    assert lowered["eager_precision"] == "float32"
    assert "lossy" in kinds(lowered) and "budget 0.99" in (shared_project.folder / "page.html").read_text()
    (command,) = (shlex.split(line) for line in ran.out.splitlines() if line.startswith("vitbench ship"))
    assert command[2:] == [ran.result["best"], "--to", "shipped", "--artifacts", "my files", "--margin", "100000"]

    def stamps():
        return {file: file.stat().st_mtime_ns for file in shared_project.folder.glob("my files/*/*/model.pt")}

    before = stamps()
    assert tune(*flags).code == 0 and stamps() == before and len(before) == 2


@pytest.mark.thorough
def test_on_the_simulated_gpu_it_tries_the_lower_precisions(tune, new_gpu):
    ran = tune("--device=cuda", "--format=torchscript:trace", "--precision=fp32,tf32,fp16", **new_gpu().environment)
    cases = [(case["precision"], case["verdict"]) for case in ran.result["cases"][1:]]
    assert ran.code == 0
    assert cases == [("float32", "ok"), ("tf32", "ok"), ("float16", "ok")]


@pytest.mark.parametrize(("findings", "code"), [([], 0), ([{"kind": "too_few_calls"}], 2)])
def test_a_winner_whose_p99_is_not_shown_does_not_pass(findings, code):
    winner = made_up.case("vit", findings=findings)
    result = {**made_up.result([winner]), "command": "tune", "best": winner["id"]}

    assert Gate().of_result(msgspec.convert(result, Result)) == code
