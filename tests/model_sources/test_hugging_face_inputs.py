"""Models of transformers that need no factory: adapters, masks, text and video."""

import peft
import pytest
import torch
import transformers

from vitbench import models
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import Argument, Reference
from vitbench.records.errors import UsageError
from vitbench.records.words import Precision
from vitbench.worker.drawing import Drawer

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
TEXT = {**LAYERS, "vocab_size": 100, "max_position_embeddings": 12, "eos_token_id": 99, "bos_token_id": 0}


def built(folder, **keys):
    model = parse_model(f"hf:{folder}")
    return models.construct(Reference(type(model)(**{**vars(model), **keys}), "cpu", Precision.FLOAT32, 2, None))


@pytest.fixture
def adapted(tmp_path):
    transformers.ViTForImageClassification(transformers.ViTConfig(**VISION, num_labels=7)).save_pretrained(
        tmp_path / "base"
    )
    base = transformers.ViTForImageClassification.from_pretrained(
        tmp_path / "base", num_labels=3, ignore_mismatched_sizes=True
    )
    config = peft.LoraConfig(r=2, target_modules="all-linear", modules_to_save=["classifier"], init_lora_weights=False)
    (tuned := peft.get_peft_model(base, config)).save_pretrained(tmp_path / "adapter")
    return tuned.eval()


def test_an_adapter_is_merged_into_the_model_that_it_names(tmp_path, adapted):
    images, own = torch.randn(2, 3, 32, 32), built(tmp_path / "adapter")

    torch.testing.assert_close(own.module(images).logits, adapted(images).logits)
    assert own.labels() is None
    with pytest.raises(UsageError, match="is a peft adapter"):
        built(tmp_path / "base", weights=str(tmp_path / "adapter/adapter_model.safetensors"))


def test_a_folder_with_a_model_and_an_adapter_is_that_model_with_that_adapter(tmp_path, adapted):
    own_base = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION, num_labels=3))
    own_base.save_pretrained(tmp_path / "adapter")
    wanted, images = peft.PeftModel.from_pretrained(own_base, tmp_path / "adapter").eval(), torch.randn(2, 3, 32, 32)

    torch.testing.assert_close(built(tmp_path / "adapter").module(images).logits, wanted(images).logits)
    assert not torch.allclose(wanted(images).logits, adapted(images).logits)


def test_an_adapter_whose_weights_find_no_place_is_refused(tmp_path, adapted):
    from safetensors.torch import load_file, save_file

    saved = load_file(file := tmp_path / "adapter/adapter_model.safetensors")
    save_file({name.replace(".0.", ".5."): value for name, value in saved.items()}, file)
    with pytest.raises(UsageError, match="do not fit"):
        built(tmp_path / "adapter")


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_both_towers_take_the_files_inputs_in_the_files_order(tmp_path, family):
    config = getattr(transformers, f"{family}Config")(text_config=TEXT, vision_config=VISION)
    (whole := getattr(transformers, f"{family}Model")(config).eval()).save_pretrained(tmp_path)
    arguments = (Argument("pixel_values", None, ()), Argument("input_ids", "int32", (3, 0)))

    own = built(tmp_path, arguments=arguments)
    images, tokens = Drawer(own).example(2, (32, 32))

    assert tokens.shape == (3, 12)
    assert tokens.dtype == torch.int32
    torch.testing.assert_close(own.module(images, tokens).logits_per_image, whole(tokens, images).logits_per_image)


def test_a_video_model_is_given_frames(tmp_path):
    transformers.VideoMAEForVideoClassification(transformers.VideoMAEConfig(**VISION, num_frames=4)).save_pretrained(
        tmp_path
    )

    (clips,) = Drawer(own := built(tmp_path)).example(2, (32, 32))

    assert clips.shape == (2, 4, 3, 32, 32)
    assert own.module(clips).logits.shape == (2, 2)


def test_check_takes_the_mask_from_the_file_and_catches_one_that_ignores_it(project):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "init_std": 0.3}
    detr = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=4, **layers)
    )
    detr.eval().save_pretrained(project.folder / "detr")

    class Served(torch.nn.Module):
        def __init__(self, ignores):
            super().__init__()
            self.detr, self.ignores = detr, ignores

        def forward(self, pixel_values, pixel_mask):
            return self.detr(pixel_values, pixel_mask * 0 + 1 if self.ignores else pixel_mask).logits

    given = {"pixel_values": torch.randn(1, 3, 32, 32), "pixel_mask": torch.ones(1, 32, 32, dtype=torch.int64)}
    for name in ("right", "ignores"):
        torch.export.save(torch.export.export(Served(name == "ignores"), (), given), project.folder / f"{name}.pt2")

    flags = ("--model=hf:detr", "--output=logits", "--parity-only", "--json=out.json")
    ran = project("check", "right.pt2", "ignores.pt2", *flags)

    assert [case["verdict"] for case in ran.result["cases"]] == ["ok", "ok", "broken"], ran.out
    assert "padding in pixel_mask" in ran.case("right.pt2")["covers"]
    assert project("check", "right.pt2", "--model=hf:detr", "--parity-only").code == 2  # It may have lost its boxes.
