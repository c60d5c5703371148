"""It has no routes. Its compiler is AOTI's, with the same settings and the same faults."""

from vitbench.formats.description import Format, Symptoms
from vitbench.formats.inductor.symptoms import MACHINE_FAULTS, SETTINGS

FORMAT = Format(
    "compile",
    compiles=True,
    settings=(*SETTINGS, "TORCHDYNAMO_", "TORCH_COMPILE_"),
    symptoms=Symptoms(machine_faults=MACHINE_FAULTS),
)
