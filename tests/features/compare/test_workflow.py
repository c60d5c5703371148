"""The shell steps of docs/nightly.yml, against a local git repository."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from vitbench.cli.parser import parse

WORKFLOW = yaml.safe_load((Path(__file__).parents[3] / "docs" / "nightly.yml").read_text())
STEPS = {step.get("name"): step for step in WORKFLOW["jobs"]["tonight"]["steps"]}
FETCH, RUN, KEEP = "Fetch the earlier nights", "Did anything get worse?", "Keep tonight's result"
GIT = "git -c user.name=test -c user.email=test@example.com"
# It notes its arguments, and leaves a result.
STAND_IN = 'vitbench() { printf "%s\\n" "$@" > arguments; echo {} > "nights/$NIGHT.json"; }\n'


@pytest.fixture
def night(tmp_path):
    setup = f"""git init -q --bare origin; git clone -q origin first; cd first
        echo '*.json' > .gitignore; git add .; {GIT} commit -qm start; git push -q origin HEAD"""
    subprocess.run(["bash", "-ec", setup], cwd=tmp_path, check=True, capture_output=True)

    def run(name, *steps, reachable=True, **variables):
        """In a fresh checkout: each step's exit code, the flags that `run` got, and whether there is a result."""
        subprocess.run(["git", "clone", "-q", "origin", name], cwd=tmp_path, check=True)
        folder, codes = tmp_path / name, []
        if not reachable:
            subprocess.run(["git", "remote", "set-url", "origin", tmp_path / "gone"], cwd=folder, check=True)
        (exported := folder / "exported").touch()
        (outputs := folder / "outputs").touch()
        for step in steps:
            variables |= dict(line.split("=") for line in exported.read_text().split())
            own = {**os.environ, **variables, "NIGHT": name, "GITHUB_ENV": exported, "GITHUB_OUTPUT": outputs}
            codes.append(subprocess.run(["bash", "-ec", STAND_IN + STEPS[step]["run"]], cwd=folder, env=own).returncode)
        flags = parse((folder / "arguments").read_text().split()) if RUN in steps else None
        return codes, flags and (flags.accept, flags.fail_on), "result=true" in outputs.read_text()

    return run


def test_it_accepts_the_first_night_and_no_later_one_unasked(night, tmp_path):
    assert night("none", FETCH, KEEP) == ([0, 0], None, False)
    assert night("1", FETCH, RUN, KEEP) == ([0, 0, 0], (True, None), True)
    assert night("2", FETCH, RUN, KEEP) == ([0, 0, 0], (False, None), True)
    assert night("none again", FETCH, KEEP) == ([0, 0], None, False)
    assert night("3", FETCH, RUN, KEEP, ACCEPT="true") == ([0, 0, 0], (True, None), True)
    kept = subprocess.check_output(["git", "ls-tree", "--name-only", "vitbench-results"], cwd=tmp_path / "origin")
    assert kept.split() == [b"1.json", b"2.json", b"3.json"]


def test_a_remote_that_does_not_answer_is_not_the_first_night(night):
    assert night("1", FETCH, KEEP, reachable=False) == ([128, 0], None, False)
