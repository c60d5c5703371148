"""The same wrong file fails by every road that can see its fault, and its right twins pass by all of them.

A new fault is a line in `models/roads.py`, and a new road is a function here.
"""

import functools
import importlib.util

import openvino
import pytest
import torch

import own_runtime
import roads
from driving import table

QUICK = ("--device=cpu", "--batch=4", "--json=out.json")
FILES = [f"{name}.pt2" for name in roads.VARIANTS]
EXPORTERS = "--format=" + ",".join(f"handing.py:as_{name}" for name in roads.VARIANTS)
BUDGET = ("--inputs=images.pt", "--min-cosine=0.99", "--min-top1=0.9")
CANNOT_SEE = {
    "by_a_budget": {"scores_off"},  # That is within the budget.
    "by_load_py": {"input_zeroed"},  # It is about the machine, and a side effect is the same on any.
    "by_openvino": {"input_zeroed"},  # Its graphs have no side effects.
}


def passes(ran, pattern):
    """By variant. A case that was not judged is neither right nor caught."""
    verdicts = {name: ran.case(pattern.format(name))["verdict"] for name in roads.VARIANTS}
    assert set(verdicts.values()) <= {"ok", "slow", "broken"}, ran.out
    return {name: verdict != "broken" for name, verdict in verdicts.items()}


def checked(project, *flags):
    return passes(project("check", *FILES, "--parity-only", *QUICK, *flags), "/{}.pt2")


def exported_and_run(project, *flags):
    project("export", "roads.py:make", EXPORTERS, *QUICK[:2], *flags)
    return passes(project.check_parity(*flags[:1]), ":as_{}/")


def by_run(project):
    keys = {"format": "fx:export", "batch": 4, "dynamic": "batch=2:8"}
    project.export_suite(
        "".join(table("roads.py:make", model_kwargs={"variant": name}, **keys) for name in roads.VARIANTS)
    )
    files = [case for case in project.check_parity().result["cases"] if case["format"] == "fx"]
    return {name: case["verdict"] == "ok" for name, case in zip(roads.VARIANTS, files, strict=True)}


def by_an_exporter(project):
    return exported_and_run(project, "--artifacts=exporters")


def by_a_range(project):
    return checked(project, "--model=roads.py:make", "--dynamic=batch=3:5")


def by_check(project):
    return checked(project, "--model=roads.py:make")


def by_an_older_file(project):
    return checked(project, "--model=older.pt2", "--inputs=arguments.pt")


def by_pairs(project):
    return checked(project, "--pairs=pairs.pt")


def by_a_budget(project):
    return checked(project, "--model=roads.py:make", *BUDGET)


def by_load(project):
    return checked(project, "--model=roads.py:make", "--callers=2", "--soak=0.2")


def by_openvino(project):
    for name in roads.VARIANTS:
        graph = openvino.convert_model(torch.export.load(project.folder / f"{name}.pt2"))
        openvino.save_model(graph, project.folder / f"{name}.xml", compress_to_fp16=False)
    files = [f"{name}.xml" for name in roads.VARIANTS]
    return passes(project("check", *files, "--model=roads.py:make", "--parity-only", *QUICK), "/{}.xml")


def by_a_runtime(project):
    files = [own_runtime.wrap(project.folder / each, project.folder / f"{each}.engine").name for each in FILES]
    flags = ("--model=roads.py:make", "--runtime=own_runtime.py:load", "--dynamic=batch=2:8", "--parity-only")
    return passes(project("check", *files, *flags, *QUICK), "/{}.pt2.engine")


def by_tune(project):
    flags = ("--rounds=1", "--patience=0", "--margin=10000", "--artifacts=tuned")
    ran = project("tune", "roads.py:make", EXPORTERS, *QUICK, *flags)
    assert any(f":as_{name}/" in ran.result["best"] for name in roads.RIGHT)
    return passes(ran, ":as_{}/")


def by_ship(project):
    taken(project, by_an_exporter)
    for name in roads.VARIANTS:
        ran = project("ship", f":as_{name}/", f"--to=shipped/{name}", "--artifacts=exporters", "--parity-only")
        assert ran.code == (0 if (project.folder / "shipped" / name).exists() else 1), ran.out + ran.err
    return {name: (project.folder / "shipped" / name).exists() for name in roads.VARIANTS}


def by_shipped_pairs(project):
    taken(project, by_ship)
    return checked(project, "--pairs=shipped/right/pairs.pt")


def by_load_py(project):
    """With the checksums left out, as if the machine computed what the variant does."""
    taken(project, by_ship)
    spec = importlib.util.spec_from_file_location("shipped", project.folder / "shipped/right/load.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    found = {}
    for name in roads.VARIANTS:
        script.FILE = str(project.folder / f"{name}.pt2")
        found[name] = not script.faults_of(script.load, script.FOLDER, {})
    return found


@functools.cache
def taken(project, road):
    return road(project)


@pytest.fixture(scope="module")
def project_with_files(shared_project):
    folder, (model, _) = shared_project.folder, roads.make()
    for name in roads.VARIANTS:
        roads.save(name, folder / f"{name}.pt2")
    roads.save("right", folder / "older.pt2")
    exporters = [f"as_{name} = roads.exporter({name!r})" for name in roads.VARIANTS]
    (folder / "handing.py").write_text("\n".join(["import roads", *exporters]))
    torch.manual_seed(1)
    torch.save(torch.randn(12, 3, 32, 32) + 2 * torch.randn(12, 3, 1, 1), folder / "images.pt")
    torch.save((usual := roads.inputs(4, (32, 32))), folder / "arguments.pt")
    images, valid = usual
    inputs = [usual, (0.1 * images - 1, valid), (0 * images, valid), (-images, valid.cumsum(1) < 4)]
    inputs += [roads.inputs(batch, (32, 32)) for batch in (4, 4, 6)]
    torch.save({"inputs": inputs, "outputs": [model(*each) for each in inputs]}, folder / "pairs.pt")
    return shared_project


@pytest.mark.parametrize("road", [each for name, each in list(globals().items()) if name.startswith("by_")])
def test_the_wrong_files_fail_and_the_right_ones_pass(project_with_files, road):
    passed = {name for name, passes in taken(project_with_files, road).items() if passes}
    assert passed - CANNOT_SEE.get(road.__name__, set()) == set(roads.RIGHT)
