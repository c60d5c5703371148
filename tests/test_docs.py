"""The docs' commands and links."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from vitbench.cli.parser import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def lines_of_shell(text):
    return [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]


def test_the_tour_in_the_readme_runs(project):
    tour = PAGES[0].read_text().partition("## A tour")[2].partition("need a network")[0]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    lines = lines_of_shell(tour)
    assert len(lines) > 5
    for line in lines:
        done = subprocess.run(line, shell=True, cwd=project.folder, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 3), (line, done.stdout, done.stderr)  # A busy machine can make it slow.


def test_every_command_in_the_docs_is_one_that_vitbench_takes():
    parts = [part for page in PAGES for line in lines_of_shell(page.read_text()) for part in line.split("&&")]
    commands = [words[1:] for part in parts if (words := shlex.split(part, comments=True))[:1] == ["vitbench"]]
    assert {parse(command).command for command in commands} >= {"export", "run", "releases", "sweep", "report"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
