"""Ten ways to make one module of a ViT slower without changing its answers, and ten ways to save the result.

`python slowed.py NUMBER` saves one of them, and prints the name of its file.
"""

import sys

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer


def vit():
    torch.manual_seed(0)
    return VisionTransformer(img_size=160, embed_dim=192, depth=4, num_heads=3, num_classes=100).eval()


def one_query_at_a_time(self, x, attn_mask=None, is_causal=False):
    query, key, value = self.qkv(x).unflatten(-1, (3, 3, 64)).permute(2, 0, 3, 1, 4).unbind(0)
    rows = [(row @ key.transpose(-2, -1) * self.scale).softmax(-1) @ value for row in query.split(1, 2)]
    return self.proj(torch.cat(rows, 2).transpose(1, 2).flatten(2))


def weight_made_in_each_call(self, x):
    return F.linear(x, torch.eye(768) @ self.weight, self.bias)


def variance_from_all_pairs(self, x):
    variance = (x[..., None] - x[..., None, :]).square().mean((-1, -2))[..., None] / 2
    return (x - x.mean(-1, keepdim=True)) * (variance + self.eps).rsqrt() * self.weight + self.bias


def needless_sort(self, x):
    values, places = x.sort(-1)
    return torch.empty_like(x).scatter(-1, places, F.gelu(values))


def dense_convolution(self, x):
    return F.conv2d(x, self.weight, self.bias, stride=4)[:, :, ::4, ::4]


def product_by_broadcasting(self, x):
    return (x[:, :, None, :] * self.weight).sum(-1) + self.bias


def one_token_at_a_time(self, x):
    return torch.stack([F.linear(x[:, token], self.weight, self.bias) for token in range(101)], 1)


def copies_between_layouts(self, x):
    x = F.linear(x, self.weight, self.bias)
    for _ in range(60):
        x = x.transpose(1, 2).contiguous()
    return x


def padded_batch(self, x):
    return F.linear(F.pad(x, (0, 0, 0, 8191)), self.weight, self.bias)[:1]


def in_float64(self, x):
    return F.linear(x.double(), self.weight.double(), self.bias.double()).float()


def traced(model, image):
    torch.jit.trace(model, image, check_trace=False).save(file := "traced.pt")
    return file


def frozen(model, image):
    torch.jit.freeze(torch.jit.trace(model, image, check_trace=False)).save(file := "frozen.pt")
    return file


def program(model, image):
    torch.export.save(torch.export.export(model, (image,)), file := "program.pt2")
    return file


def package(model, image):
    return torch._inductor.aoti_compile_and_package(torch.export.export(model, (image,)), package_path="package.pt2")


def onnx(model, image):
    torch.onnx.export(model, (image,), file := "newer.onnx", verbose=False)
    return file


def older_onnx(model, image):
    torch.onnx.export(model, (image,), file := "older.onnx", dynamo=False)
    return file


def optimised_onnx(model, image):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(older_onnx(model, image), options)
    return options.optimized_model_filepath


def openvino_program(model, image):
    import openvino

    openvino.save_model(openvino.convert_model(torch.export.export(model, (image,))), file := "program.xml", False)
    return file


def openvino_trace(model, image):
    import openvino

    graph = openvino.convert_model(model, example_input=image, input=list(image.shape))
    openvino.save_model(graph, file := "traced.xml", False)
    return file


PLANTED = [
    ("blocks.1.attn", one_query_at_a_time, traced),
    ("blocks.2.mlp.fc1", weight_made_in_each_call, program),
    ("blocks.0.norm2", variance_from_all_pairs, onnx),
    ("blocks.3.mlp.act", needless_sort, package),
    ("patch_embed.proj", dense_convolution, openvino_program),
    ("blocks.1.mlp.fc2", product_by_broadcasting, openvino_trace),
    ("blocks.2.attn.proj", one_token_at_a_time, older_onnx),
    ("blocks.0.attn.qkv", copies_between_layouts, frozen),
    ("head", padded_batch, optimised_onnx),
    ("blocks.3.mlp.fc1", in_float64, package),
]

if __name__ == "__main__":
    name, forward, save = PLANTED[int(sys.argv[1])]
    slowed = (model := vit()).get_submodule(name)
    slowed.__class__ = type(f"Slowed{type(slowed).__name__}", (type(slowed),), {"forward": forward})
    with torch.no_grad():
        print(save(model, torch.randn(1, 3, 160, 160)))
