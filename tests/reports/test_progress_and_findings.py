"""What a new user sees first: progress, the order of findings, and remedies that work."""

import io
import re
import threading

import pytest
from rich.console import Console

import made_up
from vitbench.cli.main import main
from vitbench.core.presenting.progress import ProgressDisplay


class Log(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def shows(self, text, times=1):
        with self.written:
            return self.written.wait_for(lambda: self.getvalue().count(text) >= times, timeout=60)


@pytest.mark.parametrize("in_a_terminal", [False, True])
def test_a_silence_is_broken_before_any_step_and_inside_one(in_a_terminal, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    display = ProgressDisplay(Console(file=(log := Log()), force_terminal=in_a_terminal), most_silent_seconds=0.01)
    assert log.shows("importing torch", times=2)
    display.phase("Exporting", 1)
    with display.step("a long compile"):
        assert log.shows("a long compile", times=3)
    display.close()


def test_a_failed_step_does_not_read_as_a_success(project):
    (project.folder / "raising.py").write_text(
        "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        raise KeyError('no')\n"
    )
    ran = project("export", "raising.py:Model", "--format=fx", "--device=cpu")
    assert "failed: raising.py:Model" in ran.err
    assert "[1/1]" not in ran.err
    assert "There is no file to check" in ran.out
    assert "vitbench run" not in ran.out


@pytest.mark.parametrize(
    ("flags", "said"), [(["timm:test_vit3", "timm:tset_vit"], "tset_vit"), (["--suite=suite.toml"], "cannot be read")]
)
def test_a_bad_name_or_weights_file_is_refused_before_another_models_work(project, flags, said):
    (project.folder / "cut.pt").write_bytes(b"PK")
    (project.folder / "suite.toml").write_text(
        '[[models]]\nmodel = "timm:test_vit3"\n[[models]]\nmodel = "timm:test_vit2"\nweights = "cut.pt"\n'
    )
    ran = project("export", *flags, "--jobs=1", "--device=cpu")
    assert ran.code == 2
    assert said in ran.err
    assert "Running eager" not in ran.err


def test_releases_refuses_a_bad_name_before_it_installs_anything(project):
    ran = project("releases", "0.0.1", "0.0.2", "--model=timm:tset_vit", UV_OFFLINE="1")
    assert ran.code == 2
    assert "tset_vit" in ran.err
    assert "Installing" not in ran.err


@pytest.mark.parametrize("report", ["terminal", "markdown", "html", "junit"])
def test_every_report_tells_the_worst_first(tmp_path, capsys, report):
    cases = [
        made_up.case("a", kinds=["fallback", "hazard"]),
        made_up.case("b", kinds=["slower"], verdict="slow"),
        made_up.case("c", kinds=["export_failed"], verdict="broken"),
        made_up.case("d", kinds=["fallback", "wrong_output"], verdict="broken"),
    ]
    stored = made_up.write(tmp_path / "result.json", made_up.result(cases))
    main(["report", str(stored), *([] if report == "terminal" else [f"--{report}={tmp_path / 'out'}"])])
    text = capsys.readouterr().out if report == "terminal" else (tmp_path / "out").read_text()
    if report == "junit":
        assert 'message="broken. wrong_output' in text
    else:
        told = list(dict.fromkeys(re.findall("wrong_output|export_failed|slower|hazard|fallback", text)))
        assert told == ["wrong_output", "export_failed", "slower", "hazard", "fallback"]


def test_the_closing_line_names_the_finding_that_was_asked_to_fail(tmp_path, capsys):
    cases = [made_up.case("a", kinds=["hazard"]), made_up.case("b"), made_up.case("c", verdict="broken")]
    stored = made_up.write(tmp_path / "result.json", made_up.result(cases))
    assert main(["report", str(stored), "--fail-on=hazard"]) == 1
    assert "Fails: 1 broken; 1 hazard (--fail-on hazard)." in capsys.readouterr().out
