"""A finished result is never lost, and an old one is never taken for tonight's."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from made_up import case, result, write
from nightly_gate import Nightly
from vitbench.core.results import files as results
from vitbench.features.sweep.journal import Swept, open_journal
from vitbench.records.errors import UsageError
from vitbench.records.result import Result


@pytest.fixture
def unwritable_cache(tmp_path, monkeypatch):
    """Below a file, which stops root too."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(tmp_path / "file" / "cache"))


def swept(created):
    return Swept(msgspec.convert({**result([case("a")]), "created": created}, Result), {})


def test_a_sweep_that_was_cut_short_is_resumed_only_from_its_recent_models(tmp_path, monkeypatch):
    monkeypatch.setenv("VITBENCH_CACHE_DIR", str(tmp_path))
    with contextlib.suppress(KeyboardInterrupt), open_journal("key") as journal:
        journal.keep("recent", recent := swept(results.now()))
        journal.keep("old", swept("2020-01-01T03:00:00Z"))
        raise KeyboardInterrupt
    with open_journal("key") as journal:
        assert journal.find("recent") == recent
        assert journal.find("old") is None


def test_a_night_is_stored_without_the_cache(unwritable_cache, tmp_path):
    night = Nightly(tmp_path / "nights")
    assert night("--accept") == 0
    assert len(night.files) == 1


def test_a_sweep_goes_on_without_the_cache(unwritable_cache, caplog):
    with open_journal("key") as journal:
        journal.keep("a", swept(results.now()))
    assert "cannot be resumed" in caplog.text


def test_a_result_whose_place_has_filled_up_is_kept_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(UsageError, match="No space left") as raised:
        Nightly(tmp_path / "nights")("--json=/dev/full")
    assert len(results.read(Path(re.search(r"It is in (.*): move", str(raised.value))[1])).cases) == 2


@pytest.mark.parametrize(("verdict", "code"), [("ok", 0), ("slow", 3), ("damaged", 2)])
def test_a_closed_pipe_changes_neither_the_files_nor_the_exit_code(tmp_path, verdict, code):
    stored, copy = write(tmp_path / "in.json", result([case("a", verdict=verdict)])), tmp_path / "out.json"
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "vitbench", "report", stored, "--json", copy, "--markdown=/dev/stdout"]
    with open(writer, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == code
    assert code == 2 or json.loads(copy.read_text())["cases"][0]["verdict"] == verdict
