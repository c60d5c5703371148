"""`--format FILE.py:FUNCTION` runs a user's own function, and judges what it saves."""

import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from driving import MODELS, kinds, message, table
from vitbench.core.artifacts.context import ExportContext
from vitbench.core.artifacts.staleness import with_staleness
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.core.artifacts.stored_cases import stored_evidence
from vitbench.core.pipeline.export import export
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.selection import parse_selection, parse_target
from vitbench.core.planning.specs import parse_model
from vitbench.records.errors import UsageError
from vitbench.system.progress import Silent
from vitbench.system.toolchain import open_toolchain

FAILING = {
    "raises": "exporters.py:{}: return model(torch.zeros(1, 3, 16, 16))\nand in the model at tiny.py:",
    "exits": "SystemExit: 0\nat exporters.py:{}: sys.exit(0)",
    "forgets_to_return": "exporters.py:{}: def forgets_to_return(model, example, folder):",
    "saves_elsewhere": "lies outside `folder`",
    "saves_weights": "weights.pt holds weights or a pickled model, and no export",
}
OTHERS = ["scripted", "spoils_the_model", "halves", "lacks_a_package", "takes_a_path"]
SUITE = "".join(
    [
        table("tiny.py:vit", format=[f"exporters.py:{name}" for name in [*OTHERS, *FAILING]]),
        table("tiny.py:ViT", format="exporters:program", dynamic="batch=1:4", batch=2),
        table("tiny.py:ViT", format="exporters.py:int8", inputs="images.npy", min_cosine=0.99),
        table("exporters.py:TwoOutputs", format="exporters.py:picks_an_output", output="pooled"),
    ]
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("torchscrip:trace", "Did you mean torchscript"),
        ("fx:for_serving", "fx has no route 'for_serving'"),
        ("custom", "FILE.py:FUNCTION"),
        ("exporters.py", "FILE.py:FUNCTION"),
        ("missing.py:scripted", "There is no file missing.py"),
        ("exporters.py:scriptd", "Did you mean scripted"),
    ],
)
def test_a_slip_is_refused_before_any_export(text, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        parse_target(text, MODELS)


def test_an_exporter_keeps_its_case_and_is_found_beside_its_suite():
    selection = parse_selection({"format": " exporters.py:scripted, My.Package:Save", "min_speedup": 1}, MODELS)
    in_file, in_module = selection.format
    assert in_file.exporter.location == str(MODELS / "exporters.py")
    assert str(in_module) == "custom:My.Package:Save"
    assert parse_target(str(in_file), MODELS) == in_file
    assert "custom" in map(str, selection.min_speedup)


@pytest.fixture(scope="module")
def ran(shared_project):
    generator = np.random.default_rng(0)
    images = generator.normal(size=(6, 3, 32, 32)) + 2 * generator.normal(size=(6, 3, 1, 1))
    np.save(shared_project.folder / "images.npy", images.astype("float32"))
    shared_project.export_suite(SUITE)
    return shared_project.check_parity()


def test_a_right_file_is_ok_with_all_that_lies_beside_it(ran, shared_project):
    case = ran.case(":scripted/")
    assert [case[key] for key in ("verdict", "format", "route", "file_format")] == [
        "ok",
        "custom",
        "exporters.py:scripted",
        "torchscript",
    ]
    file = shared_project.folder / "artifacts" / case["artifact"]
    assert case["artifact_bytes"] == file.stat().st_size + len("cat{}")
    assert (file.parent / "manifest.json").read_text() == "{}"


def test_what_it_does_to_the_model_reaches_only_its_own_file(ran):
    assert ran.case("tiny.py:vit/eager")["verdict"] == "ok"
    spoilt, halved = ran.case("spoils_the_model"), ran.case(":halves/")
    assert spoilt["verdict"] == "broken"
    assert halved["verdict"] == "broken"
    assert "wrong_output" in kinds(spoilt)
    assert "--precision float16" in halved["findings"][0]["remedy"]


def test_it_gets_the_model_with_all_its_outputs(ran):
    assert ran.case("picks_an_output")["verdict"] == "ok"


def test_a_budget_holds_for_it(ran):
    assert ran.case(":int8/")["verdict"] == "ok"
    assert "lossy" in kinds(ran.case(":int8/"))


def test_a_file_for_one_batch_breaks_the_promise_of_a_range(ran):
    case = ran.case("exporters:program")
    assert case["verdict"] == "broken"
    assert case["file_format"] == "fx"
    assert "batch" in case["findings"][0]["message"]


@pytest.mark.parametrize("name", FAILING)
def test_a_failure_is_shown_at_the_users_line(ran, name):
    case, expected = ran.case(f":{name}/"), FAILING[name]
    lines = [line.strip() for line in (MODELS / "exporters.py").read_text().splitlines()]
    if code := re.search(r"\{\}: (.*)", expected):
        expected = expected.format(lines.index(code[1]) + 1)
    assert case["verdict"] == "broken"
    assert case["artifact"] is None
    assert expected in message(case, "export_failed")


@pytest.mark.parametrize(
    ("name", "said"), [("lacks_a_package", "No module named"), ("takes_a_path", "takes (model, example, folder)")]
)
def test_what_says_nothing_about_the_export_is_not_judged(ran, name, said):
    assert ran.case(name)["verdict"] is None
    assert said in message(ran.case(name), "not_judged")


@pytest.mark.thorough
def test_explain_looks_inside_its_file_and_its_script_calls_the_exporter(ran, shared_project):
    told = shared_project("explain", "spoils_the_model", "--json", "out.json", "--repro", "repro.py")
    assert told.result["first_difference"] == "embed"
    assert "It was run, and fails: call 0" in told.out


HELPED = """
import subprocess
import helper

def save(model, example, folder):
    subprocess.run("sh ship/step.sh", shell=True, check=True)
    return helper.scripted(model, example, folder)
"""


def test_it_runs_on_every_export_and_is_stale_once_what_it_used_has_changed(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    Path("ship").mkdir()
    Path("ship/main.py").write_text(HELPED)
    Path("ship/step.sh").write_text("echo ran >> runs.log\n")
    os.rename("exporters.py", "ship/helper.py")
    request = Request((parse_model("tiny.py:vit"),), None, parse_selection({"format": "ship/main.py:save"}))
    store, cases = ArtifactStore(Path("artifacts")), plan_cases(request, lambda _: "cpu")
    with open_toolchain(sys.executable, 900) as toolchain:

        def run_it():
            exported = export(ExportContext(toolchain, store, Silent(), 1), cases)[-1]
            assert exported.verdict == "ok", exported.findings
            assert not (exported.reused), exported.findings

        def findings():
            ((eager, custom),) = with_staleness(store, toolchain.workers, stored_evidence(store, cases))
            return [each.kind for each in (*eager.findings, *custom.findings)]

        run_it(), run_it()
        assert Path("runs.log").read_text().split() == ["ran", "ran"]
        for file in map(Path, ("ship/main.py", "ship/helper.py", "ship/step.sh")):
            file.write_text((before := file.read_text()) + "# Edited.\n")
            assert findings() == ["stale"]
            file.write_text(before)
        assert findings() == []


@pytest.mark.thorough
def test_the_example_in_the_docs_leads_to_a_gate_that_closes(project):
    page = (Path(__file__).parents[3] / "docs" / "guides" / "own-export.md").read_text()
    for text, name in re.findall(r"```(?:python|toml)\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (project.folder / name).write_text(text)
    lines = [line for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) for line in block.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines]
    assert [command[0] for command in commands] == [*["export", "run"] * 3, "history"]

    def run(command):
        return project(*command, *(["--parity-only"] if command[0] == "run" else []))  # No test waits on a clock.

    for command in commands:
        assert (done := run(command)).code == 0, (command, done.out, done.err)
    script = project.folder / "export.py"
    script.write_text(script.read_text().replace("torch.export.Dim", "torch.export.Dimension"))
    run(commands[4])
    tonight = run(commands[5])
    assert tonight.code == 1
    assert "export.py:6: batch = " in tonight.out
