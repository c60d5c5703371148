"""`--submodule` and `--output`, inside a worker's own code."""

import dataclasses

import pytest
import torch
import transformers

import vitbench
from vitbench import models
from vitbench.core.artifacts.worker import export
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference import making as reference_job
from vitbench.formats.fx import worker as fx
from vitbench.formats.torchscript import worker as torchscript
from vitbench.records.case import Reference
from vitbench.records.errors import UsageError
from vitbench.records.job import StoredModel
from vitbench.records.user_file import DEFAULT_CALLING
from vitbench.records.words import Precision
from vitbench.worker import taps
from vitbench.worker.drawing import Drawer
from vitbench.worker.structure import flatten

TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = {**TOWER, "image_size": 32, "patch_size": 16}
TEXT = {**TOWER, "vocab_size": 64, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
FACTORIES = """
from typing import NamedTuple

import torch
from torch import nn


class Answer(NamedTuple):
    logits: torch.Tensor
    maps: list[torch.Tensor]


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.image_size, self.embed, self.head = 32, nn.Conv2d(3, 8, 16, 16), nn.Linear(8, 5)
        self.blocks = nn.ModuleList([nn.Linear(8, 8)])

    def forward(self, x):
        tokens = self.embed(x).flatten(2).transpose(1, 2)
        mixed = self.blocks[0](tokens)
        return Answer(self.head(mixed.mean(1)), [tokens, mixed])


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.visual = nn.Embedding(9, 5), Several()

    def forward(self, text, images):
        return self.words(text) * self.visual(images).logits


def captioner():
    return Captioner(), lambda batch, size: (torch.randint(9, (batch,)), torch.randn(batch, 3, *size))
"""


def reference_of(spec, size=None, **chosen):
    return Reference(dataclasses.replace(parse_model(str(spec)), **chosen), "cpu", Precision.FLOAT32, 2, size)


def construct(spec, size=None, **chosen):
    return models.construct(reference_of(spec, size, **chosen))


@pytest.fixture(scope="module")
def factories(tmp_path_factory):
    file = tmp_path_factory.mktemp("parts") / "several_outputs.py"
    file.write_text(FACTORIES)
    return file


def saved_answer(reference, folder, format, route):
    """The outputs' names, and what a file that was saved by this route returns."""
    facts = reference_job.ReferenceMaker(reference, str(folder)).make()
    with torch.no_grad():
        model = export.exportable(StoredModel(reference, facts, str(folder)))
        getattr(format, f"by_{route}")(model, str(folder / "a.pt2"))
    answer = format.load(str(folder / "a.pt2"), "cpu", DEFAULT_CALLING)(IMAGES)
    return [output.name for output in facts.answers.outputs], [tensor for _, tensor in flatten(answer)]


@pytest.mark.parametrize(
    ("format", "route"), [(torchscript, "script"), (torchscript, "trace"), (fx, "symbolic_trace"), (fx, "export")]
)
def test_every_route_saves_the_named_outputs_in_their_order(tmp_path, factories, format, route):
    whole = construct(f"{factories}:Several").module(IMAGES)
    reference = reference_of(f"{factories}:Several", outputs=("maps.1", "0"))
    names, answer = saved_answer(reference, tmp_path, format, route)
    assert names == ["maps.1", "0"]
    torch.testing.assert_close(answer, [whole.maps[1], whole.logits])


def test_kept_outputs_leave_the_modules_their_names(factories):
    module = construct(f"{factories}:Several", outputs=("logits",)).module
    found = taps.find_taps(module, (IMAGES,), inside_torch_layers=False)
    assert {tap.module for tap in found} == {"embed", "blocks.0", "head"}


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"outputs": ("boxes",)}, "Its outputs are: 0, 1.0, 1.1"),
        ({"submodule": "embed", "outputs": ("logits",)}, "returns one tensor"),
        ({"submodule": "encoder"}, "The parts of Several are: embed, head, blocks"),
        ({"submodule": "blocks.3"}, "The parts of blocks are: blocks.0"),
        ({"submodule": "blocks"}, "has no forward. Its parts: blocks.0"),
    ],
)
def test_an_unknown_name_is_refused_with_those_that_there_are(tmp_path, factories, chosen, words):
    with pytest.raises(UsageError, match=words):
        reference_job.ReferenceMaker(reference_of(f"{factories}:Several", **chosen), str(tmp_path)).make()


@pytest.mark.parametrize(
    ("factory", "path", "shape"), [("captioner", "visual", (2, 3, 32, 32)), ("Several", "blocks.0", (2, 4, 8))]
)
def test_a_submodule_takes_what_the_whole_model_hands_it(factories, factory, path, shape):
    built = construct(f"{factories}:{factory}", submodule=path)
    (argument,) = Drawer(built).example(2, built.own_size)
    assert argument.shape == shape
    wanted = construct(f"{factories}:{factory}").module.get_submodule(path)(argument)
    torch.testing.assert_close(built.module(argument), wanted)


@pytest.mark.parametrize("family", ["CLIP", "Siglip", "ChineseCLIP"])
def test_a_two_tower_model_gives_its_image_embedding_only_when_asked(tmp_path, family):
    config = getattr(transformers, f"{family}Config")(text_config=TEXT, vision_config=VISION)
    saved = getattr(transformers, f"{family}Model")(config).eval()
    saved.save_pretrained(tmp_path)
    plain, features = construct(f"hf:{tmp_path}"), saved.get_image_features(IMAGES)
    assert list(plain.module(IMAGES)) == ["last_hidden_state", "pooler_output"]
    assert plain.other_outputs == ("image_embeds",)
    reference = reference_of(f"hf:{tmp_path}", outputs=("image_embeds", "pooler_output"))
    _, answer = saved_answer(reference, tmp_path, torchscript, "trace")
    wanted = [getattr(features, "pooler_output", features), saved.vision_model(IMAGES).pooler_output]
    torch.testing.assert_close(answer, wanted)
    torch.testing.assert_close(construct(f"hf:{tmp_path}", submodule="vision_model").module(IMAGES)[1], wanted[1])


def test_an_encoder_of_trocr_has_its_own_size_and_no_pooler_drawn_at_random(tmp_path):
    encoder = transformers.ViTModel(transformers.ViTConfig(**VISION), add_pooling_layer=False)
    text = transformers.TrOCRConfig(
        vocab_size=64, d_model=16, decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=16
    )
    saved = transformers.VisionEncoderDecoderModel(encoder=encoder, decoder=transformers.TrOCRForCausalLM(text)).eval()
    saved.save_pretrained(tmp_path)
    built = construct(f"hf:{tmp_path}", submodule="encoder")
    assert built.own_size == (32, 32)
    assert built.inputs is None
    torch.testing.assert_close(dict(built.module(IMAGES)), dict(encoder(IMAGES)))
    assert construct(f"hf:{tmp_path}", (64, 64), submodule="encoder").module(torch.ones(1, 3, 64, 64))[0].shape[1] == 17
    with pytest.raises(UsageError, match="--submodule encoder"):
        construct(f"hf:{tmp_path}")


def test_measure_takes_a_key_a_submodule_and_outputs(tmp_path, factories):
    torch.save({"teacher": construct(f"{factories}:captioner").module.state_dict()}, tmp_path / "sets.pth")
    chosen = {"weights": tmp_path / "sets.pth", "weights_key": "teacher", "submodule": "visual", "output": ("logits",)}
    outcome = vitbench.measure(f"{factories}:captioner", format="torchscript", device="cpu", parity_only=True, **chosen)
    case = outcome.case("torchscript")
    assert case["route"] == "script"
    assert case["verdict"] == "ok"
    assert "weights key teacher, submodule visual, output logits" in outcome.text
