"""`--runtime`: a file of any format, loaded by the user's own function."""

import json

import pytest

from driving import message
from vitbench.core.presenting.excerpt import excerpt
from vitbench.formats.recognition import recognise
from vitbench.records.errors import UsageError


def test_an_unknown_file_is_told_of_the_flag(tmp_path):
    (tmp_path / "model.engine").write_bytes(b"an engine")
    with pytest.raises(UsageError, match="add --runtime"):
        recognise(str(tmp_path / "model.engine"))


def test_a_shipped_copy_has_what_the_function_needs_and_nothing_else():
    kept = (
        'import os\ntry:\n    import engines\nexcept ImportError:\n    pass\nos.environ["A"] = "1"\nengines.start()\n'
    )
    function = "def load(path, device):\n    # As it was typed.\n    return engines.open(path)\n"
    others = (
        'import timm\nTOKEN = "secret"\ndef save(m):\n    timm.save(m, TOKEN)\nif __name__ == "__main__":\n    load()\n'
    )

    assert excerpt(kept + others + function, "load") == kept + function


def test_an_exporters_file_is_checked_and_shipped_with_the_function_and_an_error_is_at_its_line(project):
    flags = (
        "--device=cpu",
        "--format=own_runtime.py:save,own_runtime.py:save_plainly",
        "--runtime=own_runtime.py:load",
    )
    assert project("export", "tiny.py:vit", *flags).code == 0

    ran = project("ship", ":save/", "--to=shipped", "--parity-only", "--json=out.json")
    assert ran.code == 0, ran.out + ran.err
    assert ran.case("custom")["file_format"] == "runtime", ran.out + ran.err
    assert "def load(path, device)" in (script := (project.folder / "shipped/load.py").read_text())
    assert "import tiny" not in script

    check = ("check", "shipped/model.engine", "--pairs=shipped/pairs.pt", "--parity-only", "--json=out.json")
    assert project(*check, "--runtime=shipped/load.py:runtime").case("engine")["verdict"] == "ok"
    known = next(project.folder.glob("artifacts/**/program.pt2"))
    idle = project("check", known, "--model=tiny.py:vit", "--runtime=own_runtime.py:load")
    assert idle.code == 2
    assert "--runtime would not be called" in idle.err
    case = project(*check, "--runtime=own_runtime.py:load_badly").case("engine")
    assert case["verdict"] == "broken", json.dumps(case["findings"])
    assert case["file_format"] == "runtime", json.dumps(case["findings"])
    assert "at own_runtime.py:" in message(case, "call_failed")


def test_an_export_that_would_never_call_the_function_is_refused_and_does_not_run(project):
    export = ("export", "tiny.py:vit", "--device=cpu", "--runtime=own_runtime.py:load")
    for format in ("torchscript", "own_runtime.py:save_plainly"):
        ran = project(*export, f"--format={format}")
        assert ran.code == 2
        assert "--runtime would not be called" in ran.err
    assert project.check_parity().code == 2
