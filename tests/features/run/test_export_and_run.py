"""`export && run`, and what is reused."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from driving import SAMPLES, Project, kinds, table

FORMATS = ("eager", "torchscript", "fx", "aoti")


@pytest.fixture(scope="module")
def ran(shared_project):
    exported = shared_project("export", "vit_tiny_patch16_224", "--device=cpu", "--size=32", "--model-kwargs=depth=1")
    assert exported.code == 0, exported.err
    assert exported.out.count("saved") == 4, exported.err
    return shared_project("run", "--margin=10000", "--json=out.json")


def test_every_format_is_right_and_timed(ran):
    assert ran.code == 0
    assert [(case["format"], case["route"], case["verdict"], case["weights"]) for case in ran.result["cases"]] == [
        (format, route, "ok", "seeded")
        for format, route in zip(FORMATS, (None, "script", "symbolic_trace", "export"), strict=True)
    ]
    for case in ran.result["cases"]:
        assert 0 < case["parity"]["error"] < case["parity"]["allowed"] < 2e-5
        assert [12 <= len(launch["wall_us"]) <= 200 for launch in case["latency"]["launches"]] == [True] * 3
        assert f"\n  {case['format']} " in ran.out


def test_each_case_reports_its_tails_and_costs_and_nothing_of_a_gpu(ran):
    tokens, width = 5, 192
    block = 2 * tokens * 12 * width**2 + 4 * tokens**2 * width
    for case in ran.result["cases"]:
        latency = case["latency"]
        assert case["flops"] == 2 * 4 * 3 * 16**2 * width + block + 2 * width * 1000
        assert 0 < latency["p90_us"] <= latency["p99_us"]
        assert all(case[key] > 0 for key in ("load_us", "first_call_us", "peak_host_bytes"))
        assert {case["peak_device_bytes"], *(latency[key] for key in ("device_us", "joules_per_image"))} == {None}


def test_an_fx_file_pays_for_no_wrapper_that_eager_lacks(ran, shared_project):
    code = "import sys, torch; print(*torch.load(sys.argv[1], weights_only=False).state_dict())"
    names = shared_project.python("-c", code, f"artifacts/{ran.case('/fx/')['artifact']}").stdout.split()
    assert {"cls_token", "blocks__0__attn__qkv.weight", "head.bias"} <= set(names)


def test_a_shipped_package_is_right_for_channels_last_and_refuses_another_batch(ran, shared_project):
    assert shared_project("ship", "aoti", "--to=shipped", "--parity-only").code == 0
    code = (
        "import sys, torch; sys.path.append('shipped'); from load import load; x = torch.randn(2, 3, 32, 32)\n"
        "model = load(); print(model(x[:1]).equal(model(x[:1].to(memory_format=torch.channels_last)))); model(x)"
    )
    done = shared_project.python("-c", code)
    assert done.stdout == "True\n"
    assert done.stderr.splitlines()[-1].partition(":")[0] == "ValueError"


def test_the_result_says_where_it_was_measured(ran):
    environment = ran.result["environment"]
    assert ran.result["schema"] == 1
    assert all(environment[key] for key in ("torch", "python", "cpu", "device_name"))
    assert {"timm", "numpy"} <= set(environment["libraries"])


def test_the_runner_runs_by_hand_and_holds_no_python(ran, shared_project):
    (runner,) = (
        line.split(None, 2)[2] for line in shared_project("doctor").out.splitlines() if line[2:].startswith("runner")
    )
    job = (shared_project.folder / "artifacts" / ran.case("/aoti/")["artifact"]).with_name("job.json")
    lines = [json.loads(line) for line in subprocess.check_output([runner, job], text=True).splitlines()]
    assert sum(line["event"] == "turn" for line in lines) == 40
    assert lines[-1] == {"event": "done"}
    assert "python" not in "".join(
        line.split()[0] for line in subprocess.check_output(["ldd", runner], text=True).splitlines()
    )


@pytest.mark.parametrize(
    ("asked", "shows"),
    [
        ({"mode": "check"}, True),
        ({"mode": "time"}, True),
        ({"mode": "load"}, True),
        ({"mode": "time", "brief": True}, False),
    ],
)
def test_a_crash_on_the_way_out_shows_in_the_load_check_and_in_a_first_launch(
    ran, shared_project, native, tmp_path, asked, shows
):
    source = "#include <unistd.h>\nstruct Last { ~Last() { _exit(77); } } last;"
    subprocess.run(
        ["g++", "-xc++", "-", "-shared", "-fPIC", "-o", tmp_path / "last.so"], input=source, text=True, check=True
    )
    job = (shared_project.folder / "artifacts" / ran.case("/torchscript/")["artifact"]).with_name("job.json")
    (own := job.with_name("own.json")).write_text(json.dumps({**json.loads(job.read_text()), **asked}))

    done = subprocess.run([native.runner, own], env={"LD_PRELOAD": tmp_path / "last.so"}, capture_output=True)

    assert done.stdout.splitlines()[-1] == b'{"event":"done"}'
    assert done.returncode == (77 if shows else 0)


def test_a_moved_folder_runs_and_damage_is_noticed(ran, shared_project, tmp_path):
    moved = Project(tmp_path)
    shutil.copytree(shared_project.folder / "artifacts", tmp_path / "there")
    (tmp_path / "there" / ran.case("/aoti/")["artifact"]).write_bytes(b"PK, cut short")
    (tmp_path / "there" / ran.case("/fx/")["artifact"]).unlink()
    after = moved.check_parity("--artifacts", "there")
    assert [case["verdict"] for case in after.result["cases"]] == ["ok", "ok", None, "broken"]
    assert kinds(after.case("/aoti/")) == {"altered", "load_failed"}

    next((tmp_path / "there").glob("*/probes.pt")).write_bytes(b"")
    after = moved.check_parity("--artifacts", "there")
    assert after.code == 2
    assert {case["verdict"] for case in after.result["cases"]} == {None}


def test_what_cannot_reach_its_min_speedup_is_slow_and_exits_3(project):
    project.export_suite(table("tiny.py:vit", format="torchscript", min_speedup={"torchscript": 1e6}))
    ran = project("run", "--rounds=2")
    (file,) = (project.folder / "results").iterdir()
    case = json.loads(file.read_text())["cases"][1]
    assert ran.code == 3
    assert case["verdict"] == "slow"
    assert len(case["latency"]["launches"]) == 2


@pytest.mark.thorough
def test_an_artifact_is_rebuilt_when_anything_that_it_was_made_from_changes(project):
    def export():
        ran = project("export", "mine.py:make", "--format=torchscript", "--device=cpu")
        assert ran.code == 0, ran.err
        return ran.out.splitlines()[1].split()[-1]

    def edit(name, old, new):
        file = Path(project.folder, name)
        file.write_text(file.read_text().replace(old, new))

    (project.folder / "depth.txt").write_text("1")
    (project.folder / "mine.py").write_text(
        "import tiny\ndef make():\n    return tiny.ViT(int(open('depth.txt').read()))\n"
    )
    assert export() == "saved"
    assert export() == "reused"
    edit("depth.txt", "1", "2")
    assert export() == "saved"
    edit("tiny.py", "F.gelu", "F.relu")
    assert export() == "saved"
    assert export() == "reused"

    edit("tiny.py", "F.relu", "F.silu")
    stale = project.check_parity()
    assert {(case["verdict"], "unrepeatable" in kinds(case)) for case in stale.result["cases"]} == {
        ("unverifiable", True)
    }


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("shipped-*")), ids=lambda folder: folder.name)
def test_a_shipped_folder_is_still_judged(project, sample):
    wrong = torch.load(sample / "model.pt", weights_only=False)
    wrong.head.data *= 1.001
    torch.save(wrong, project.folder / "wrong.pt")
    flags = ("--pairs", sample / "pairs.pt", "--parity-only", "--json=out.json")
    ran = project("check", sample / "model.pt", "wrong.pt", *flags)
    assert [(case["verdict"], "no_truth" in kinds(case)) for case in ran.result["cases"]] == [
        ("ok", False),
        ("broken", False),
    ]


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("artifacts-*")), ids=lambda folder: folder.name)
def test_a_stored_artifacts_folder_still_runs(project, sample):
    shutil.copytree(sample, project.folder / "stored")
    ran = project.check_parity("--artifacts=stored/artifacts")
    assert ran.code == 0
    assert [case["verdict"] for case in ran.result["cases"]] == ["ok", "ok", "ok"]
