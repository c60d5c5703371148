"""What `ship` and `--repro` write holds none of the user's images, and no name of one."""

import numpy as np
import pytest
import torch
from PIL import Image

from driving import table

MODELS = """
from pathlib import Path
import torch, tiny

def with_real_scans():
    scans = torch.load(Path(__file__).with_name("scans.pt"))
    return tiny.ViT(1), lambda batch, size: (scans[torch.randint(len(scans), (batch,))],)

def int8(model, example, folder):
    quantised = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    torch.jit._trace.trace(quantised, example, check_trace=False).save(str(folder / "int8.pt"))
    return "int8.pt"

def with_its_example(model, example, folder):
    torch.export.save(torch.export.export(model, example), folder / "model.pt2")
    return "model.pt2"
"""


@pytest.fixture(scope="module")
def project_with_scans(shared_project):
    folder, generator = shared_project.folder, np.random.default_rng(0)
    (folder / "patients").mkdir()
    coarse = [generator.integers(0, 256, 3) * 0.6 + generator.integers(0, 256, (4, 4, 3)) * 0.4 for _ in range(6)]
    images = [Image.fromarray(each.astype("uint8")).resize((32, 32), Image.BICUBIC) for each in coarse]
    for number, image in enumerate(images):
        image.save(folder / f"patients/secret_{number}.png")
    (folder / "patients/secret.txt").write_text("skipped")
    torch.save(torch.tensor(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255, folder / "scans.pt")
    (folder / "private.py").write_text(MODELS)
    suite = table("tiny.py:vit", format="private.py:int8", inputs=["patients"], min_cosine=0.999)
    suite += table("private.py:with_real_scans", format=["fx:export", "private.py:with_its_example"])
    assert (ran := shared_project.export_suite(suite, "--strict")).code == 0, ran.out + ran.err
    return shared_project


def likeness(project, folder):
    """The highest correlation of any shipped image with any of the user's, each without its mean colour."""
    shipped = torch.cat([inputs[0] for inputs in torch.load(folder / "pairs.pt")["inputs"]])
    rows = [
        (each - each.mean((2, 3), keepdim=True)).flatten(1)
        for each in (shipped, torch.load(project.folder / "scans.pt"))
    ]
    return float(torch.cosine_similarity(rows[0][:, None], rows[1][None], dim=-1).abs().max())


def shipped(project, text, to, *flags):
    ran = project("ship", text, f"--to={to}", "--parity-only", *flags)
    assert ran.code == 0, ran.out + ran.err
    return project.folder / to


def test_the_images_of_a_budget_stay_behind_and_the_pairs_still_catch_another_file(project_with_scans):
    folder = shipped(project_with_scans, "int8", "lossy")
    assert likeness(project_with_scans, folder) < 0.2
    assert [
        file.name for file in folder.iterdir() if b"secret" in file.read_bytes() or b"patients" in file.read_bytes()
    ] == []
    script = "import torch; m = torch.jit._serialization.load('lossy/int8.pt'); m.norm.bias.data += 1; m.save('off.pt')"
    assert project_with_scans.python("-c", script).returncode == 0
    ran = project_with_scans(
        "check", "lossy/int8.pt", "off.pt", "--pairs=lossy/pairs.pt", "--parity-only", "--json=out.json"
    )
    assert [case["verdict"] for case in ran.result["cases"]] == ["ok", "broken"]


def test_they_come_along_when_that_is_asked_for(project_with_scans):
    folder = shipped(project_with_scans, "int8", "with", "--with-inputs")
    assert likeness(project_with_scans, folder) > 0.9
    assert "Your own inputs are among" in (folder / "EVIDENCE.md").read_text()


def test_what_a_factory_hands_out_stays_behind_in_the_pairs_and_in_the_file(project_with_scans):
    folder = shipped(project_with_scans, "scans/fx", "factory")
    assert likeness(project_with_scans, folder) < 0.2
    assert not torch.export.load(folder / "model.pt2").example_inputs[0][0].any()


def test_a_file_that_keeps_a_real_example_is_not_shipped(project_with_scans):
    ran = project_with_scans("ship", "with_its_example", "--to=refused", "--parity-only")
    assert ran.code == 2
    assert "example_inputs = None" in ran.err
    assert not (project_with_scans.folder / "refused").exists()


def test_a_script_for_a_report_gets_no_image(project_with_scans):
    making = "import torch, tiny; m = tiny.ViT(1); torch.save(m.state_dict(), 'w.pt'); m.head.bias.data += 1"
    assert project_with_scans.python("-c", f"{making}; torch.jit._script.script(m).save('other.pt')").returncode == 0
    flags = ("--model=private.py:with_real_scans", "--inputs=patients", "--parity-only", "--repro=report/repro.py")
    (report := project_with_scans.folder / "report").mkdir()
    assert "It was run, and fails" in project_with_scans("explain", "other.pt", "--weights=w.pt", *flags).out
    assert {file.name for file in report.rglob("*")} <= {"repro.py", "repro_data", "weights.pt"}
    assert "secret_" not in (report / "repro.py").read_text()
