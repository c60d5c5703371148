"""fx's routes, its two kinds of file and its errors."""

import re
from pathlib import Path

from vitbench.formats.archive import Archive
from vitbench.formats.description import Format, Route, Symptoms
from vitbench.formats.program import libraries
from vitbench.records.user_file import FileFacts


def _is_pickled_graph_module(content: bytes) -> bool:
    return content.startswith(b"\x80") and b"torch.fx.graph_module" in content


def _recognise(file: Path, archive: Archive | None) -> FileFacts | None:
    if archive is None:
        with file.open("rb") as stream:
            return FileFacts() if _is_pickled_graph_module(stream.read(4096)) else None
    if any(name == "constants.pkl" or name.startswith("data/aotinductor/") for name in archive.names):
        return None  # It is a scripted GraphModule, or an AOTI package that also holds its program.
    if program := archive.text(r"models/.*|serialized_exported_program\.json"):
        gpu = re.search(r'"device": \{"type": "cuda", "index": (\d+)', program)
        return FileFacts(
            device="cuda" if gpu else "cpu",
            saved_on=f"cuda:{gpu[1]}" if gpu else "cpu",
            loads_only_where_saved=True,
            libraries=(*libraries.of_types(program), *libraries.of_operators(program)),
        )
    if "data.pkl" in archive.names and _is_pickled_graph_module(archive.read("data.pkl")):
        return FileFacts(
            saved_on=archive.saved_on("data.pkl"), libraries=libraries.of_operators(archive.text(r"data\.pkl"))
        )
    return None


_UNTRACEABLE = (
    r"inputs to control flow|Proxy object cannot be iterated|'Proxy' object|not Proxy|'len' is not supported",
    "symbolic_trace cannot follow code that looks at a tensor's shape or values. "
    "Move that code into a function under torch.fx.wrap, or use torch.export.",
)

FORMAT = Format(
    "fx",
    routes=(
        Route("symbolic_trace", "model.pt", enters_torch_layers=False),
        Route("export", "model.pt2"),
        Route("draft_export", "model.pt2", last_resort=True),
        Route("pickle", "model.pt", only_when_pinned=True, most_gain=1.5),
    ),
    by_default=True,
    marks_its_modules=True,
    tied_to="It needs Python and torch, and another release of torch may not read it. Loading it runs its code.",
    kinds_of_file=("a pickled GraphModule", "a saved ExportedProgram"),
    recognise=_recognise,
    symptoms=Symptoms(remedies=(_UNTRACEABLE,)),
)
