"""A saved ExportedProgram, or a pickled GraphModule."""

import re

from vitbench.host.foreign import libraries
from vitbench.host.foreign.archive import Archive
from vitbench.records.foreign import FileFacts

_GRAPH_MODULE_MARK = b"torch.fx.graph_module"


def is_pickled_graph_module(content: bytes) -> bool:
    return content.startswith(b"\x80") and _GRAPH_MODULE_MARK in content


def facts_of(archive: Archive) -> FileFacts | None:
    if program := archive.text(r"models/.*|serialized_exported_program\.json"):
        gpu = re.search(r'"device": \{"type": "cuda", "index": (\d+)', program)
        return FileFacts(
            device="cuda" if gpu else "cpu",
            saved_on=f"cuda:{gpu[1]}" if gpu else "cpu",
            loads_only_where_saved=True,
            libraries=(*libraries.of_types(program), *libraries.of_operators(program)),
        )
    if "data.pkl" in archive.names and is_pickled_graph_module(archive.read("data.pkl")):
        return FileFacts(
            saved_on=archive.saved_on("data.pkl"), libraries=libraries.of_operators(archive.text(r"data\.pkl"))
        )
    return None
