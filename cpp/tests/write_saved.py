"""Writes the files that test_saved.cpp reads."""

from collections import OrderedDict

import torch

DTYPES = ["float16", "bfloat16", "float64", "uint8", "int8", "int64", "bool", "uint16", "float8_e4m3fn"]
plain = {
    "numbers": [0, 255, 65535, -1, 2**40, -(2**40)],
    "others": (-0.25, True, None, "é"),
    "view": torch.arange(12.0).reshape(3, 4).T[1:],
    "typed": OrderedDict((name, torch.ones(3).to(getattr(torch, name))) for name in DTYPES),
    "empty": torch.nn.Parameter(torch.zeros(0, 3)),
    "many": [str(number) for number in range(1500)],
}
torch.save(plain, "plain.pt")
torch.save({"module": torch.nn.ReLU()}, "code.pt")
