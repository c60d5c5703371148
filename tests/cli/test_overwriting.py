"""No output takes the place of an input. Every refusal here comes before any job is started."""

import os
import shutil
from pathlib import Path

import pytest

from driving import SAMPLES
from made_up import case, result, write
from vitbench.cli.main import main
from vitbench.cli.overwriting import refuse_to_overwrite
from vitbench.core.artifacts.store import ArtifactStore
from vitbench.records.errors import UsageError
from vitbench.system.files import PACKAGE

CHECK = "check file.pt --model models.py:make"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = min(SAMPLES.glob("artifacts-*"))
    shutil.copytree(next(sample.rglob("plan.json")).parent, "artifacts")
    shutil.copy(next(Path("artifacts").glob("*/torchscript/model.pt")), "file.pt")
    for name in ("best.pth", "models.py", "suite.toml", "photos/deep/a.png", "hf/README.md", "repro_data/weights.pt"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).touch()  # Empty, so that only being an input protects it.
    Path("save.py").write_text("def save(model, example, folder): ...")
    Path("helper.py").write_text("DEPTH = 2")
    Path("config.json").write_text('{"depth": 2}')
    Path("labels.txt").write_text("cat")
    write(Path("nights/a.json"), result([case("a")]))
    Path("soft.json").symlink_to("best.pth")
    Path("linked").symlink_to(".")
    os.link("best.pth", "hard.json")


def contents():
    return {Path(top, name): Path(top, name).read_bytes() for top, _, names in os.walk(".") for name in names}


@pytest.mark.parametrize(
    "line",
    [
        *(f"{CHECK} --weights best.pth --{flag} best.pth" for flag in ("json", "html", "markdown", "junit")),
        *(f"{CHECK} --weights best.pth --json {name}" for name in ("soft.json", "hard.json", "linked/best.pth")),
        *(f"{CHECK} --json {name}" for name in ("file.pt", "models.py", "helper.py", "config.json", "labels.txt")),
        f"{CHECK} --suite suite.toml --benchmark-json photos/../suite.toml",
        f"{CHECK} --inputs photos --json photos/deep/a.png",
        f"{CHECK} --baseline nights --json nights/a.json",
        "check file.pt --pairs best.pth --json best.pth",
        "check file.pt --model hf:hf --markdown hf/README.md",
        *(f"explain file.pt --model models.py:make --{flag} models.py" for flag in ("repro", "json", "trace")),
        "explain file.pt --model models.py:make --weights repro_data/weights.pt --repro repro.py",
        "explain torchscript --json artifacts/plan.json",
        "run --json artifacts/plan.json",
        "ship torchscript --to release --json artifacts/plan.json",
        "ship torchscript --to release --json release/model.pt",
        "tune models.py:make --format save.py:save --json save.py",
        "sweep models.py:make --json models.py",
        "releases 1.0 2.0 --model models.py:make --weights best.pth --json best.pth",
        "history nights --json nights/a.json",
        "compare nights/a.json nights/a.json --json linked/nights/a.json",
        "report nights/a.json --html nights/a.json",
    ],
)
def test_it_is_refused(line, capsys):
    Path("artifacts/.lock").touch()
    before = contents()
    assert main(line.split()) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert contents() == before


def test_every_file_of_an_artifact_is_an_input(capsys):
    for file in [*Path("artifacts").rglob("*.pt"), *Path("artifacts").rglob("manifest.json")]:
        assert main(["run", f"--json={file}"]) == 2
        assert "is an input" in capsys.readouterr().err


def test_a_foreign_plan_is_kept():
    Path("plan.json").write_text('{"steps": 3}')
    with pytest.raises(UsageError, match="would be overwritten"), ArtifactStore(Path()).writing():
        pytest.fail("It was opened for writing.")


def test_two_outputs_cannot_be_one_file_by_a_link():
    Path("other").symlink_to("new.json")
    with pytest.raises(UsageError, match="two outputs"):
        refuse_to_overwrite([Path("new.json"), Path("other")], [])
    refuse_to_overwrite([Path("/dev/stdout"), Path("/dev/stdout")], [])


def test_earlier_outputs_are_replaced_whatever_their_names():
    flags = [f"--{flag}=out/{flag}" for flag in ("html", "markdown", "junit", "benchmark-json")]
    assert [main(["history", "nights", "--json=nights/history.json", *flags]) for _ in range(2)] == [0, 0]


def test_an_earlier_script_is_replaced():
    template = (PACKAGE / "features/explain/templates/repro.py.jinja").read_text()
    for start in ("Loads a file", "Exports a model"):
        assert start in template.partition('"""')[2].partition("\n")[0]
        Path("repro.py").write_text(f'"""{start} in a fresh process')
        refuse_to_overwrite([Path("repro.py")], [])
