"""`--weights` and `--weights-key` on checkpoints as people have them, inside a worker's own code."""

import copy
import dataclasses
import runpy
import zipfile

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers

from vitbench import models
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import Reference
from vitbench.records.errors import UsageError
from vitbench.records.words import Precision

TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = {**TOWER, "image_size": 32, "patch_size": 16}
TEXT = {**TOWER, "vocab_size": 64, "bos_token_id": 0, "eos_token_id": 2}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
FACTORIES = """
import torch
from torch import nn


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.image_size, self.embed, self.head = 32, nn.Conv2d(3, 4, 32), nn.Linear(4, 4)
        self.extra = nn.Parameter(torch.zeros(4, 4))

    def forward(self, x):
        return self.head(self.embed(x).flatten(1))


class Folding(Plain):
    folded = False

    def train(self, mode=True):
        if self.folded == mode:
            self.head.weight.data += -self.extra.data if mode else self.extra.data
            self.folded = not mode
        return super().train(mode)


class Table(Plain):
    def train(self, mode=True):
        self.table, self.gain = 2 * self.extra.detach(), [float(self.extra.detach().sum())]
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) @ self.table + self.gain[0]


class Hooked(Plain):
    def __init__(self):
        super().__init__()
        self.register_load_state_dict_post_hook(self.fill)

    @staticmethod
    def fill(self, _):
        self.register_buffer("table", self.extra.detach().exp(), persistent=False)

    def forward(self, x):
        return super().forward(x) @ self.table


def folding_in_eval_mode():
    return Folding().eval()


def table_of_its_own_file():
    model = Table()
    model.load_state_dict(torch.load("own.pth"))
    return model
"""


def reference_of(spec, precision=Precision.FLOAT32, **chosen):
    chosen = {key: str(value) if key == "weights" else value for key, value in chosen.items()}
    size = (32, 32) if str(spec).startswith("timm:") else None
    return Reference(dataclasses.replace(parse_model(str(spec)), **chosen), "cpu", precision, 1, size)


def built_twice(reference, folder):
    """The reference's model, and the one that another process builds from its folder once the checkpoint is gone."""
    built = models.construct(reference)
    models.place(built.module, reference)
    models.store_weights(built, str(folder))
    if reference.model.weights:
        (folder / reference.model.weights).unlink()
    return built, models.rebuild(reference, str(folder))


def vit(**kwargs):
    return timm.create_model("test_vit", img_size=32, **kwargs).eval()


def prefixed(prefix, model):
    return {prefix + name: value for name, value in model.state_dict().items()}


@pytest.fixture(autouse=True)
def same_draws():
    torch.manual_seed(1)


@pytest.fixture(scope="module")
def factories(tmp_path_factory):
    file = tmp_path_factory.mktemp("checkpoints") / "reacting_models.py"
    file.write_text(FACTORIES)
    return file


def trained(factories, name):
    model = runpy.run_path(str(factories))[name]()
    torch.nn.init.normal_(model.extra)
    return model


@pytest.mark.parametrize("precision", [Precision.FLOAT32, Precision.BFLOAT16])
@pytest.mark.parametrize(
    ("factory", "name"),
    [("Folding", "Folding"), ("folding_in_eval_mode", "Folding"), ("Table", "Table"), ("Hooked", "Hooked")],
)
def test_what_a_model_makes_of_its_weights_is_made_of_the_checkpoint(tmp_path, factories, factory, name, precision):
    model, dtype = trained(factories, name), models.dtype_of(precision)
    torch.save(model.state_dict(), tmp_path / "tuned.pth")
    model.load_state_dict(model.state_dict())
    reference = reference_of(f"{factories}:{factory}", precision, weights=tmp_path / "tuned.pth")
    built, rebuilt = built_twice(reference, tmp_path)
    answer = built.module(IMAGES.to(dtype))
    assert torch.equal(answer, model.eval().to(dtype).eval()(IMAGES.to(dtype)))
    assert torch.equal(answer, rebuilt.module(IMAGES.to(dtype)))
    truth = models.widened(rebuilt.module, torch.float64)(IMAGES.to(dtype).double())
    assert (truth - answer).norm() < precision.floor * truth.norm()


def test_a_table_outlasts_the_file_that_its_factory_reads(tmp_path, factories, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(trained(factories, "Table").state_dict(), "own.pth")
    reference = reference_of(f"{factories}:table_of_its_own_file")
    models.store_weights(built := models.construct(reference), ".")
    torch.save(trained(factories, "Table").state_dict(), "own.pth")
    assert torch.equal(models.rebuild(reference, ".").module.table, built.module.table)


def test_a_trainers_averaged_weights_are_taken_as_timm_takes_them_and_the_others_are_named(tmp_path):
    raw, averaged, file = vit(), vit(), tmp_path / "trainer.pth"
    (optimizer := torch.optim.Adam(raw.parameters())).state[raw.head.bias]["step"] = torch.ones(())
    sets = {"state_dict": raw.state_dict(), "state_dict_ema": prefixed("module.", averaged)}
    torch.save({**sets, "optimizer": optimizer.state_dict()}, file)
    built = models.construct(reference_of("timm:test_vit", weights=file))
    assert torch.equal(built.module(IMAGES), vit(checkpoint_path=str(file))(IMAGES))
    (finding,) = built.findings
    assert finding.kind == "weights_chosen"
    assert finding.message.endswith("from state_dict_ema, as timm does. It also holds state_dict.")
    chosen = models.construct(reference_of("timm:test_vit", weights=file, weights_key="state_dict"))
    assert torch.equal(chosen.module(IMAGES), raw(IMAGES))
    assert chosen.findings == ()


def test_a_factory_gets_the_plain_weights_and_is_told_of_the_averaged_ones(tmp_path, factories):
    raw, averaged = trained(factories, "Plain"), torch.optim.swa_utils.AveragedModel(trained(factories, "Plain"))
    torch.save({"model": raw.state_dict(), "model_ema": averaged.state_dict()}, file := tmp_path / "both.pth")
    built = models.construct(reference_of(f"{factories}:Plain", weights=file))
    assert torch.equal(built.module.extra, raw.extra)
    assert built.findings[0].remedy.startswith("--weights-key model_ema ")
    chosen = models.construct(reference_of(f"{factories}:Plain", weights=file, weights_key="model_ema"))
    assert torch.equal(chosen.module.extra, averaged.module.extra)


@pytest.fixture
def dino(tmp_path):
    sets = {"student": vit(num_classes=0), "teacher": vit(num_classes=0)}
    stored = {
        "student": {**prefixed("module.backbone.", sets["student"]), "module.head.mlp.0.weight": torch.ones(2, 2)},
        "teacher": {**prefixed("backbone.", sets["teacher"]), "head.mlp.0.weight": torch.ones(2, 2)},
        "dino_loss": {"center": torch.zeros(1, 2)},
    }
    torch.save(stored, tmp_path / "dino.pth")
    return sets


@pytest.mark.parametrize("key", ["teacher.backbone", "student.backbone", "student.module.backbone."])
def test_a_key_takes_one_of_dinos_backbones_and_the_model_loses_its_head(tmp_path, dino, key):
    both = built_twice(reference_of("timm:test_vit", weights=tmp_path / "dino.pth", weights_key=key), tmp_path)
    assert all(torch.equal(built.module(IMAGES), dino[key.partition(".")[0]](IMAGES)) for built in both)
    assert "no weights for head" in both[0].findings[0].message


@pytest.mark.parametrize("key", [None, "teacher", "pupil"])
def test_without_the_right_key_the_sets_that_fit_are_listed(tmp_path, dino, key):
    with pytest.raises(UsageError, match=r"--weights-key with one of: student\.backbone, teacher\.backbone\.$"):
        models.construct(reference_of("timm:test_vit", weights=tmp_path / "dino.pth", weights_key=key))


@pytest.mark.parametrize("key", ["state_dict.net", "net"])
def test_a_key_strips_a_prefix_inside_the_usual_set(tmp_path, key):
    model = vit()
    torch.save({"state_dict": {**prefixed("net.", model), **prefixed("ema.", vit())}}, tmp_path / "last.ckpt")
    built = models.construct(reference_of("timm:test_vit", weights=tmp_path / "last.ckpt", weights_key=key))
    assert torch.equal(built.module(IMAGES), model(IMAGES))


@pytest.mark.parametrize(
    ("change", "chosen"),
    [
        (lambda name: name.replace("head.", "head.1."), {}),
        (lambda name: "norm.bias" if name == "head.weight" else name, {}),
        (lambda name: "norm.bias" if name.startswith("head.") else name, {"kwargs": (("num_classes", "1000"),)}),
    ],
)
def test_a_head_that_is_renamed_or_incomplete_or_asked_for_is_not_dropped(tmp_path, change, chosen):
    weights = {change(name): value for name, value in reversed(vit().state_dict().items())}
    torch.save(weights, tmp_path / "odd.pth")
    with pytest.raises(UsageError, match=r"missing from the file: head\.weight"):
        models.construct(reference_of("timm:test_vit", weights=tmp_path / "odd.pth", **chosen))


@pytest.mark.parametrize("prefix", ["", "embed.", "module.embed."])
def test_a_submodules_weights_may_be_saved_alone_or_under_its_path(tmp_path, factories, prefix):
    part = trained(factories, "Plain").embed
    torch.save(prefixed(prefix, part), tmp_path / "part.pth")
    both = built_twice(reference_of(f"{factories}:Plain", weights=tmp_path / "part.pth", submodule="embed"), tmp_path)
    assert all(torch.equal(built.module(IMAGES), part(IMAGES)) for built in both)


def test_a_checkpoint_pickled_under_numpy_1_loads(tmp_path):
    model = vit()
    torch.save({"model": model.state_dict(), "best": np.float64(0.7), "counts": np.arange(3)}, tmp_path / "new.pth")
    with zipfile.ZipFile(tmp_path / "new.pth") as new, zipfile.ZipFile(tmp_path / "old.pth", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    built = models.construct(reference_of("timm:test_vit", weights=tmp_path / "old.pth"))
    assert torch.equal(built.module(IMAGES), model(IMAGES))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "quantise",
    [
        lambda model: torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}).state_dict(),
        lambda model: {**model.state_dict(), "head.weight": (model.head.weight * 127).to(torch.int8)},
    ],
)
def test_an_int8_state_dict_is_named_as_quantised(tmp_path, quantise):
    torch.save(quantise(vit()), tmp_path / "int8.pth")
    with pytest.raises(UsageError, match="are quantised"):
        models.construct(reference_of("timm:test_vit", weights=tmp_path / "int8.pth"))


def test_a_hugging_face_file_loads_as_transformers_reads_it_and_one_of_another_depth_does_not(tmp_path):
    def saved(name, **changes):
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**{**VISION, **changes})).eval()
        model.save_pretrained(tmp_path / name)
        return model, reference_of(f"hf:{tmp_path / 'base'}", weights=tmp_path / name / "model.safetensors")

    saved("base", num_hidden_layers=2)
    tuned, reference = saved("tuned", num_hidden_layers=2, num_labels=7)
    assert all(torch.equal(built.module(IMAGES)[0], tuned(IMAGES)[0]) for built in built_twice(reference, tmp_path))
    for depth, words in ((1, "missing from the file"), (3, "not in the model")):
        with pytest.raises(UsageError, match=words):
            models.construct(saved(f"depth{depth}", num_hidden_layers=depth)[1])


def test_a_whole_clip_checkpoint_gives_its_tower_and_its_projection_their_weights(tmp_path):
    config = transformers.CLIPConfig(text_config=TEXT, vision_config=VISION)
    transformers.CLIPModel(config).save_pretrained(tmp_path)
    tuned = transformers.CLIPModel(copy.deepcopy(config)).eval()
    safetensors.torch.save_file(tuned.state_dict(), file := tmp_path / "tuned.safetensors")
    pooled = tuned.vision_model(IMAGES).pooler_output
    assert torch.equal(models.construct(reference_of(f"hf:{tmp_path}", weights=file)).module(IMAGES)[1], pooled)
    embedder = models.construct(reference_of(f"hf:{tmp_path}", weights=file, outputs=("image_embeds",))).module
    assert torch.equal(embedder(IMAGES).items["image_embeds"][1], tuned.visual_projection(pooled))


@pytest.mark.parametrize("start", ["timm:local-dir:", "TIMM:Local-Dir: ", "local-dir:"])
def test_timms_folder_keeps_its_case_and_brings_its_weights(tmp_path, start):
    model = vit(num_classes=7)
    timm.models.save_for_hf(model, tmp_path / "My [ViT]", model_args={"img_size": 32}, safe_serialization=True)
    eager, *_ = plan_cases(Request((parse_model(f"{start}{tmp_path}/My [ViT]"),)), lambda _: "cpu")
    assert all(torch.equal(built.module(IMAGES), model(IMAGES)) for built in built_twice(eager.reference, tmp_path))


def test_a_repository_keeps_its_case_and_a_folder_that_is_not_there_is_refused():
    assert parse_model("timm:hf_hub:MahmoodLab/UNI").name == "hf-hub:MahmoodLab/UNI"
    with pytest.raises(UsageError, match="Nowhere is no folder"):
        parse_model("timm:local-dir:Nowhere")
