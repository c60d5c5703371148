"""`torch.compile` has no routes. It shares AOTI's compiler, and so its settings and its errors."""

from vitbench.formats.description import Format, Symptoms
from vitbench.formats.inductor.symptoms import MACHINE_FAULTS, SETTINGS

FORMAT = Format(
    "compile",
    compiles=True,
    settings=(*SETTINGS, "TORCHDYNAMO_", "TORCH_COMPILE_"),
    symptoms=Symptoms(machine_faults=MACHINE_FAULTS),
)
