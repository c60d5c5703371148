"""What a release stored is still found. Each `samples/ids-*.json` was written by that release's own code."""

import json
import re
import shlex
import zipfile

import pytest

from driving import MODELS, SAMPLES
from vitbench.cli import parser
from vitbench.cli.options import request_of
from vitbench.core.planning.cases import plan_cases


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("ids-*.json")), ids=lambda file: file.stem)
def test_a_command_line_gives_the_ids_that_it_gave(sample, monkeypatch):
    monkeypatch.chdir(MODELS)
    for line, ids in json.loads(sample.read_text()).items():
        flags = parser.parse(shlex.split(line))
        cases = plan_cases(request_of(flags, flags.models), lambda _: "cpu")
        assert [case.id(case.reference.size or (224, 224)) for case in cases] == ids


def test_no_sample_holds_a_path_of_the_machine_that_made_it():
    def parts(file):
        if not zipfile.is_zipfile(file):
            return [file.read_bytes()]
        with zipfile.ZipFile(file) as archive:
            return [archive.read(name) for name in archive.namelist()]

    files = [file for file in SAMPLES.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    pattern = re.compile(rb"/(home|root|tmp|work|Users|opt|usr|var|mnt)/\w[\w./-]*|(site|dist)-packages")
    assert any(file.suffix == ".pt" for file in files)
    assert [(file.name, found[0]) for file in files for part in parts(file) if (found := pattern.search(part))] == []
