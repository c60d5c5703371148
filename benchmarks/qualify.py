"""Qualifies vitbench on a GPU: runs the steps, and leaves a table of target against measured. It needs no network."""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
IMPORT_PATH = [str(ROOT / "python"), str(ROOT / "tests")]
NEEDED = ("torch", "timm", "pynvml", "pytest", "pytest_benchmark", "hypothesis")
REHEARSAL_MODEL = f"{ROOT}/tests/models/tiny.py:vit"
STEP_SECONDS, RUN_SECONDS = 600, 120
LARGE_BATCH, MOST_SHARE = 64, 0.9


class Row(NamedTuple):
    what: str
    target: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Step:
    name: str
    out: Path
    rehearsal: bool

    def file(self, suffix):
        return self.out / "steps" / f"{self.name}{suffix}"

    def python(self, *arguments):
        """Returns the exit code. The output is shown, and kept."""
        path = os.pathsep.join(filter(None, [*IMPORT_PATH, os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
        environment |= {"VITBENCH_REHEARSAL_MODEL": REHEARSAL_MODEL} if self.rehearsal else {}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with (
            self.file(".log").open("a") as log,
            subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, **pipes) as process,
        ):
            for line in process.stdout:
                print(line, end="", flush=True)
                log.write(line)
        return process.returncode

    @property
    def artifacts(self):
        return ROOT / ".benchmarks" / ("rehearsal-artifacts" if self.rehearsal else "gpu-artifacts")

    @property
    def brief(self):
        return ["--rounds=1", "--patience=0", "--margin=10000", "--allow=inconclusive"] * self.rehearsal

    def vitbench(self, *arguments):
        return self.python("-m", "vitbench", *arguments, "--device=cuda", f"--artifacts={self.artifacts}")

    def pytest(self, *arguments):
        """Each test's element of the JUnit report."""
        (report := self.file(".xml")).unlink(missing_ok=True)
        self.python("-m", "pytest", "-s", "--tb=short", "-ojunit_family=xunit1", f"--junitxml={report}", *arguments)
        return list(ElementTree.parse(report).iter("testcase")) if report.exists() else []


def outcome_of(test):
    return next((word for word in ("failure", "error", "skipped") if test.find(word) is not None), "passed")


def doctor(step):
    code = step.python("-m", "vitbench", "doctor")
    yield Row("`vitbench doctor`", "exit 0", f"exit {code}", code == 0)


def benchmark(*selection):
    def rows(step):
        for test in step.pytest(*selection):
            stated = [json.loads(each.get("value")) for each in test.iter("property") if each.get("name") == "row"]
            for row in stated or [(f"`{test.get('name')}`", "a figure", outcome_of(test))]:
                yield Row(*row, outcome_of(test) == "passed")

    return rows


def gpu_tests(step):
    tests = step.pytest("tests/end_to_end/test_gpu.py")
    others = [f"`{test.get('name')}`" for test in tests if outcome_of(test) != "passed"]
    measured = f"{len(tests) - len(others)} of {len(tests)}" + (f". Not: {', '.join(others)}" if others else "")
    yield Row("the GPU tests", "all pass", measured, bool(tests) and not others)


def export(what, *flags):
    def rows(step):
        code = step.vitbench("export", *[REHEARSAL_MODEL] * step.rehearsal, "--suite=cuda", "--strict", *flags)
        yield Row(what, "exit 0", f"exit {code}", code == 0)

    return rows


def run(what, file, *flags):
    def rows(step):
        (result := step.out / file).unlink(missing_ok=True)
        start = time.monotonic()
        code = step.vitbench("run", f"--json={result}", *flags, *step.brief)
        seconds = time.monotonic() - start
        cases = json.loads(result.read_text())["cases"] if result.exists() else []
        others = [f"`{case['id']}` {case['verdict'] or 'not judged'}" for case in cases if case["verdict"] != "ok"]
        measured = f"exit {code}, {len(cases) - len(others)} of {len(cases)} ok" + "".join(f"; {x}" for x in others)
        yield Row(what, "exit 0", measured.replace(f"{ROOT}/", ""), code == 0)
        if cases and not flags:
            yield Row("its duration", f"under {RUN_SECONDS} s", f"{seconds:.0f} s", seconds < RUN_SECONDS)
            yield largest_share_of_the_limit(cases)

    return rows


def largest_share_of_the_limit(cases):
    """How near a right file comes to a false alarm. Unfused float16 attention at a large batch is the likeliest."""
    what = f"the largest share of the limit that a right file uses at batch {LARGE_BATCH}"
    right = [
        case
        for case in cases
        if case["batch"] == LARGE_BATCH and case["artifact"] and case["verdict"] in ("ok", "slow")
    ]
    if not right:
        return Row(what, f"under {MOST_SHARE}", "no file is right there", False)
    nearest = max(right, key=lambda case: case["parity"]["share_of_limit"])
    share = nearest["parity"]["share_of_limit"]
    return Row(
        what, f"under {MOST_SHARE}", f"{share:.2f}, `{nearest['id']}`".replace(f"{ROOT}/", ""), share < MOST_SHARE
    )


def tune(step):
    """Into a folder of its own, for the suite's plan must stay the latest in the other."""
    (file := step.out / "tune.json").unlink(missing_ok=True)
    folder = ROOT / ".benchmarks" / ("rehearsal-tuned" if step.rehearsal else "gpu-tuned")
    real, toy = (
        ["timm:vit_base_patch16_224"],
        [REHEARSAL_MODEL, "--format=torchscript,fx", "--rounds=1", "--patience=0"],
    )
    flags = ["--device=cuda", f"--artifacts={folder}", f"--json={file}"]
    code = step.python("-m", "vitbench", "tune", *(toy if step.rehearsal else real), *flags)
    result = json.loads(file.read_text()) if file.exists() else {"cases": []}
    best = [case for case in result["cases"] if case["id"] == result["best"]]
    measured = "".join(f", `{case['id']}` at {case['latency']['speedup']:.2f}×" for case in best)
    yield Row("`tune` of one model", "exit 0", f"exit {code}{measured}".replace(f"{ROOT}/", ""), code == 0)


def ship(step):
    """The simulated GPU runs no compiled kernel, so a rehearsal leaves AOTI out."""
    model = REHEARSAL_MODEL if step.rehearsal else "timm:vit_base_patch16_224"
    for format in ["torchscript"] if step.rehearsal else ["torchscript", "aoti"]:
        shutil.rmtree(folder := step.artifacts.with_name(f"{step.artifacts.name}-shipped") / format, ignore_errors=True)
        case = f"{model}/{format}/cuda/float16/b1/"
        code = step.python(
            "-m", "vitbench", "ship", case, f"--artifacts={step.artifacts}", f"--to={folder}", *step.brief
        )
        yield Row(f"`ship` of {format}", "exit 0", f"exit {code}", code == 0)
        for file in folder.glob("model.*"):
            code = step.python("-I", folder / "load.py")
            yield Row("its `load.py`", "exit 0", f"exit {code}", code == 0)
            flags = [f"--pairs={folder}/pairs.pt", "--device=cuda", "--parity-only", f"--json={folder}/check.json"]
            code = step.python("-m", "vitbench", "check", file, *flags)
            yield Row("`check` on its pairs", "exit 0", f"exit {code}", code == 0)


OVERHEAD = "benchmarks/test_overhead.py"
STEPS = {
    "doctor": doctor,
    "turns": benchmark("benchmarks/test_turns.py"),
    "alone": benchmark(OVERHEAD, "-k", "alone"),
    "bare-loop": benchmark(OVERHEAD, "-k", "not alone"),
    "tests": gpu_tests,
    # The compiles are split over two steps, to keep each short. The second reuses the first's.
    "export-batch-1": export("`export` of the `cuda` suite at batch 1", "--batch=1"),
    "export": export("`export` of the whole suite"),
    "run": run("`run` of the suite", "cuda-suite.json"),
    "graphs": run("`run --cuda-graphs` of the suite", "cuda-suite-graphs.json", "--cuda-graphs"),
    "tune": tune,
    "ship": ship,
    "peers-1": benchmark("benchmarks/test_peers.py::test_one_artifact_against_itself[quiet-1]"),
    "peers-64": benchmark("benchmarks/test_peers.py::test_one_artifact_against_itself[quiet-64]"),
}


def take(step, machine):
    """Leaves the step's lines of the table. Returns whether it met every target."""
    print(f"\n== {step.name}", flush=True)
    step.file(".log").unlink(missing_ok=True)
    start = time.monotonic()
    rows = list(STEPS[step.name](step)) or [Row("its tests", "they run", "none ran", False)]
    if (seconds := time.monotonic() - start) > STEP_SECONDS:
        rows.append(Row("the step's duration", f"under {STEP_SECONDS} s", f"{seconds:.0f} s", False))
    lines = [f"| {step.name} | {r.what} | {r.target} | {r.measured} | {'yes' if r.met else '**no**'} |" for r in rows]
    step.file(".rows").write_text("\n".join([machine, *lines]))
    return all(row.met for row in rows)


def summary(steps):
    """Of every step that has run into this folder, now or earlier."""
    machines, lines = {}, []
    for step in steps:
        if step.file(".rows").exists():
            machine, *own = step.file(".rows").read_text().splitlines()
            machines.setdefault(machine, []).append(step.name)
            lines += own
        else:
            lines.append(f"| {step.name} | | | not run | |")
    title = "A rehearsal, with a toy model: no figure counts" if steps[0].rehearsal else "vitbench on a GPU"
    where = [f"- {machine}: {', '.join(names)}" for machine, names in machines.items()]
    header = ["| step | what | target | measured | met |", "| --- | --- | --- | --- | --- |"]
    return "\n".join([f"# {title}", "", *where, "", *header, *lines, ""])


def describe_machine(parser):
    if lacking := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        parser.error(f"{sys.executable} lacks {', '.join(lacking)}. Run `pip install . pytest hypothesis` first.")
    code = "import torch; print(f'{torch.cuda.get_device_name()}, torch {torch.__version__}')"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    if said.returncode != 0:
        parser.error(f"torch finds no GPU. {said.stderr.strip().splitlines()[-1]}")
    return f"{said.stdout.strip()}, Python {sys.version.split()[0]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"(default: all, in order) {', '.join(STEPS)}")
    parser.add_argument("--rehearsal", action="store_true", help="a toy model and few repeats, for the simulated GPU")
    parser.add_argument("--out", type=Path, help="(default: results/gpu, or .benchmarks/rehearsal)")
    flags = parser.parse_args()
    if unknown := [name for name in flags.steps if name not in STEPS]:
        parser.error(f"There is no step {', '.join(unknown)}. The steps are {', '.join(STEPS)}.")
    if "SIMULATED_GPU_FOLDER" in os.environ and not flags.rehearsal:
        parser.error("The simulated GPU's figures are no GPU's. Give --rehearsal.")
    machine = describe_machine(parser)
    out = (flags.out or ROOT / (".benchmarks/rehearsal" if flags.rehearsal else "results/gpu")).resolve()
    (out / "steps").mkdir(parents=True, exist_ok=True)
    steps = {name: Step(name, out, flags.rehearsal) for name in STEPS}
    met = []
    for name in flags.steps or STEPS:
        met.append(take(steps[name], machine))
        (out / "summary.md").write_text(summary(list(steps.values())))
    print(f"\n{(out / 'summary.md').read_text()}\nWrote {out / 'summary.md'}.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
