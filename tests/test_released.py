"""What a release offered still works. Each `samples/surface-*.json` was written from that release's own code."""

import argparse
import dataclasses
import inspect
import json
import re
import shlex
import zipfile

import pytest

import vitbench
from driving import MODELS, SAMPLES
from vitbench.cli import parser
from vitbench.cli.options import request_of
from vitbench.planning.cases import plan_cases
from vitbench.records.finding import Kind


@pytest.fixture(params=sorted(SAMPLES.glob("surface-*.json")), ids=lambda file: file.stem)
def surface(request):
    return json.loads(request.param.read_text())


def flags_of(command):
    each = argparse.ArgumentParser()
    for add_to in parser.COMMANDS[command][1]:
        add_to(each)
    positional = [action for action in each._actions if not action.option_strings]
    return each._option_string_actions | {f"argument {n}": action for n, action in enumerate(positional, start=1)}


def test_every_flag_is_taken_as_it_was(surface):
    for command, flags in surface["commands"].items():
        today = flags_of(command)
        for name, then in flags.items():
            action = today[name]
            assert set(then["spellings"]) <= set(action.option_strings), (command, name)
            default = None if action.default is None else str(action.default)
            now = (action.nargs, isinstance(action, argparse._AppendAction), default)
            assert now == (then["values"], then["repeats"], then["default"]), (command, name)
        required = {name for name, action in today.items() if action.required}
        assert required <= {name for name, then in flags.items() if then["required"]}, command


def test_a_command_line_gives_the_ids_that_it_gave(surface, monkeypatch):
    monkeypatch.chdir(MODELS)
    for line, ids in surface["ids"].items():
        flags = parser.parse(shlex.split(line))
        cases = plan_cases(request_of(flags, flags.models), lambda _: "cpu")
        assert [case.id(case.reference.size or (224, 224)) for case in cases] == ids


def test_the_api_and_the_kinds_of_finding_have_lost_nothing(surface):
    assert all(name in vitbench.__all__ and hasattr(vitbench, name) for name in surface["names"])
    today = {
        name: [each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(vitbench.measure).parameters.items()
    }
    assert {name: today.get(name) for name in surface["measure"]} == surface["measure"]
    assert [field.name for field in dataclasses.fields(vitbench.Outcome)][:3] == surface["outcome"]
    assert set(surface["kinds"]) <= set(Kind)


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
