"""One clear message, exit 2, and nothing lost."""

import pytest

from driving import kinds, table


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


@pytest.fixture(scope="module")
def exported(shared_project):
    assert shared_project("export", "tiny.py:vit", "--format=fx", "--device=cpu").code == 0
    (shared_project.folder / "typo.toml").write_text("batchs = 2")
    return shared_project


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("export tiny.py:vit vit_tiny_patch16_244 --force", "Did you mean vit_tiny_patch16_224"),
        ("export torchvision:vit_b32", "vit_b_32"),
        ("export tiny.py:vitt", "Did you mean vit"),
        ("export gone.py:vit", "no file gone.py"),
        ("export --suite typo.toml", "Unknown key 'batchs'"),
        ("export --suite cpus", "Did you mean cpu"),
        ("export tiny.py:vit --batch 0", "Bad batch"),
        ("export tiny.py:vit --size 48", "refuses the size 48x48"),
        ("export tiny.py:vit --dynamic size", "refuses that height and width"),
        ("export shapes.py:ignores_the_batch --batch 2", "ignore the batch"),
        ("export tiny.py:vit --device cuda:99", "There is no"),
        ("export --bach 2", "Did you mean --batch"),
        ("export tiny.py:vit --artifacts tiny.py", "is a file"),
        ("run --artifacts empty", "Run `vitbench export` first"),
        ("run --device cuda:99", "There is no"),
        ("run -k nothing", "No case's id contains"),
        ("run --fail-on hazzard", "Did you mean hazard"),
        ("run --json tiny.py/out.json", "cannot be written"),
        ("run --rounds 0", "not a whole number"),
        ("run --threads 9999", "needs as many cores"),
        ("check tiny.py --model tiny.py:vit", "no export"),
        ("run --cuda-graphs", "needs a GPU"),
        ("export timm:*vit*", "only `vitbench sweep`"),
        ("sweep timm:vit_nothing*", "No model matches"),
        ("sweep tiny.py:vit torchvision:swin_tt", "Did you mean swin_t"),
        ("sweep tiny.py:vit --shard 0/2", "not K/N"),
        ("sweep tiny.py:vit --shard 2/2", "is empty"),
        ("sweep typo.toml", "Give a suite with --suite"),
        ("run --junit out --html ./out", "named for two outputs"),
        ("history tiny.py", "is a file"),
        ("report artifacts", "is a folder"),
        ("exprot", "Did you mean export"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_artifacts_whole(exported, command, words):
    before = snapshot(exported.folder / "artifacts")
    ran = exported(*command.split())
    assert ran.code == 2
    assert ran.err.count("vitbench: ") == 1
    assert words in ran.err
    assert snapshot(exported.folder / "artifacts") == before
    assert not (exported.folder / "results").exists()


@pytest.mark.parametrize("command", ["export", "doctor"])
def test_with_no_compiler_it_says_how_to_get_one(exported, command):
    ran = exported(command, PATH="", CXX="")
    assert ran.code == 2
    assert "apt-get install g++" in ran.out + ran.err


@pytest.mark.thorough
def test_a_model_that_hangs_costs_its_own_cases_and_no_others(project):
    suite = table("faults.py:Hangs") + table("tiny.py:vit")
    assert project.export_suite(suite, "--format=torchscript", "--timeout=15").code == 0
    ran = project.check_parity()
    hung, other = ran.case("Hangs/torchscript"), ran.case("vit/torchscript")
    assert ran.code == 1
    assert kinds(hung) == {"timed_out"}
    assert other["verdict"] == "ok"
