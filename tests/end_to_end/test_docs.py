"""The docs' commands and links."""

import re
import shlex
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import pytest

from vitbench.cli.parser import parse
from vitbench.records.finding import Kind

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CHANGELOG.md"]
# No test may depend on a clock.
BRIEFLY = ["--rounds=1", "--patience=0", "--margin=10000"]
NO_CLOCK = {"explain": BRIEFLY[-1:], **dict.fromkeys(("run", "tune", "ship", "diff"), BRIEFLY)}
AUTHOR = ["-c", "user.name=test", "-c", "user.email=test@example.com"]


def lines_of_shell(text):
    return [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]


@pytest.mark.parametrize(
    "path", ["Try it", "Check your own model or file", "Judge a pull request", "Gate a night", "Tune and ship"]
)
def test_each_path_in_the_readme_runs(shared_project, path):
    text, folder = PAGES[0].read_text().partition(f"\n## {path}\n")[2].partition("\n## ")[0], shared_project.folder
    for name, script in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(script)
    commands = [shlex.split(line, comments=True) for line in lines_of_shell(text)]
    assert len(commands) >= 3
    shutil.copyfile(resources.files("skimage") / "data" / "chelsea.png", folder / "photo.jpg")
    for words in commands:
        words += NO_CLOCK.get(words[1], [])
        if words[0] == "vitbench":
            ran = shared_project(*words[1:])
            assert ran.code == 0, (words, ran.out, ran.err)
        elif words[0] == "git":
            subprocess.run(["git", *AUTHOR, *words[1:]], cwd=folder, check=True, capture_output=True)
        else:
            done = shared_project.python(*words[1:])
            assert words[0] == "python", (words, done.stdout, done.stderr)
            assert done.returncode == 0, (words, done.stdout, done.stderr)
            assert not done.stdout or done.stdout in text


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


def test_the_reference_names_every_kind_of_finding():
    text = (ROOT / "docs" / "reference.md").read_text()
    assert [kind for kind in Kind if f"`{kind}`" not in text] == []
