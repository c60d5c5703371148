"""Fifty kills at random moments lose no finished work, leave nothing behind, and lead to no false verdict."""

import json
import random
import shutil
import signal
import time

import pytest

from driving import end

MODELS = ("tiny.py:vit", "faults.py:slightly_off")
SWEEP = ("sweep", *MODELS, "watched.py:a", "--format=torchscript", "--device=cpu", "--parity-only", "--json=out.json")
EXPORT, RUN = ("export", *MODELS, "--device=cpu"), ("run", "--rounds=1", "--margin=10000", "--json=out.json")


def require_true_verdicts(ran):
    for case in ran.result["cases"]:
        assert case["verdict"] == ("broken" if "slightly" in case["id"] and case["format"] != "eager" else "ok"), (
            ran.out
        )


def finished(project, cache):
    files = [*project.folder.glob("artifacts/*/*/manifest.json"), *cache.glob("sweeps/*/*.json")]
    return {file: file.stat().st_mtime_ns for file in files}


class Killer:
    def __init__(self, project, cache, seed):
        self.project, self.cache, self.generator, self.kills = project, cache, random.Random(seed), 0

    def cut_short(self, command, most_seconds):
        """False where the command ended first, which counts as no kill."""
        project, before = self.project, finished(self.project, self.cache)
        host = project.start(*command)
        time.sleep(self.generator.uniform(0.05, most_seconds))
        if host.poll() is not None:
            assert "Traceback" not in host.communicate()[0]
            return False
        assert end(host, self.generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])) == []
        self.kills += 1
        places = [
            (project.scratch, "*"),
            (project.folder, "artifacts/.vitbench-*"),
            (self.cache, "native/*/.vitbench-*"),
        ]
        assert [left for folder, pattern in places for left in folder.glob(pattern)] == []
        if command is not SWEEP or not (project.folder / "out.json").exists():
            assert before.items() <= finished(project, self.cache).items()
        return True


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Empty at first, so that the first kills meet the runner's build and inductor's first compiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITBENCH_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


def test_five_kills_of_the_first_build(project, cache):
    killer = Killer(project, cache, seed=0)
    while killer.kills < 5:
        killer.cut_short((*EXPORT, "--format=torchscript"), 25)
    assert project(*EXPORT, "--format=torchscript", "--strict").code == 0
    require_true_verdicts(project.check_parity())


def test_twenty_kills_of_an_export(project, cache):
    killer = Killer(project, cache, seed=1)
    for most_seconds in (25, 15, 10, 5):
        shutil.rmtree(project.folder / "artifacts", ignore_errors=True)
        for _ in range(5):
            while not killer.cut_short(EXPORT, most_seconds):
                shutil.rmtree(project.folder / "artifacts")
        assert project(*EXPORT, "--strict").code == 0
        require_true_verdicts(project.check_parity())


def test_ten_kills_of_a_run(project, cache):
    killer = Killer(project, cache, seed=2)
    assert project(*EXPORT).code == 0
    while killer.kills < 10:
        killer.cut_short(RUN, 12)
        if (written := project.folder / "out.json").exists():
            assert len(json.loads(written.read_text())["cases"]) == 8
    require_true_verdicts(project(*RUN))


def test_fifteen_kills_of_a_sweep(project, cache):
    killer = Killer(project, cache, seed=3)
    while killer.kills < 15:
        (project.folder / "out.json").unlink(missing_ok=True)
        if killer.cut_short(SWEEP, 9) and killer.kills % 3 == 0:
            require_true_verdicts(ran := project(*SWEEP))
            assert len(ran.result["cases"]) == 6
