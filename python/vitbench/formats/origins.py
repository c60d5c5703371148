"""Removes the exporting machine's paths and source lines from a saved file.

Generated scripts may hold the source of this file, so it depends only on torch.
"""

import os
import pickletools
import re
import site
import struct
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch

# Shorter paths could occur among the weights by chance, and reveal nothing about a machine.
_MIN_FOLDER_LENGTH = 10


def forget_stack_traces(program: Any) -> None:
    """Removes an exported program's stack traces. The module names stay, which is all that `explain` needs."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)


def rewrite_archive(file: str, rewrite: Callable[[str, bytes], bytes]) -> None:
    """Passes each record through `rewrite`, in place. torch's own writer keeps the alignment that its loaders need."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(file))) as folder:
        new = os.path.join(folder, os.path.basename(file))
        reader, writer = torch._C.PyTorchFileReader(file), torch._C.PyTorchFileWriter(new)
        for name in reader.get_all_records():
            content = rewrite(name, reader.get_record(name))
            writer.write_record(name, content, len(content))
        writer.write_end_of_file()
        del reader, writer
        os.replace(new, file)


def without_source(name: str, content: bytes) -> bytes:
    """Blanks the source text in a TorchScript debug record, and keeps the short file names and the line numbers."""
    if not name.endswith(".debug_pkl"):
        return content
    parts, copied_to = [], 0
    for opcode, text, start in pickletools.genops(content):
        if opcode.name == "BINUNICODE" and isinstance(text, str) and text != "FORMAT_WITH_STRING_TABLE":
            assert start is not None
            old = text.encode(errors="surrogatepass")
            is_a_path = os.path.isabs(text) and "\n" not in text and os.path.isfile(text)
            new = _short_path(text).encode() if is_a_path else re.sub(rb"[^\n]", b" ", old)
            parts += [content[copied_to : start + 1], struct.pack("<I", len(new)), new]
            copied_to = start + 5 + len(old)
    return b"".join([*parts, content[copied_to:]])


def _short_path(file: str) -> str:
    """Returns the path relative to the innermost folder that Python imports from, or else the base name."""
    folders = [
        os.path.abspath(folder)
        for folder in [*sys.path, os.getcwd()]
        if file.startswith(os.path.abspath(folder) + os.sep)
    ]
    return os.path.relpath(file, max(folders, key=len)) if folders else os.path.basename(file)


def without_folders(name: str, content: bytes) -> bytes:
    """Overwrites local paths with as many slashes, which keeps binaries valid. Their assertions hold header paths."""
    if name.endswith(".cpp"):
        content = re.sub(rb"(?m)^//.*\s(?:-[A-Za-z]+ ?)?/\S+/.*$", b"//", content)  # The compiler's command line.
    if name.endswith((".cpp", ".so", ".json")):
        folders = [tempfile.gettempdir(), os.getcwd(), sys.prefix, sys.base_prefix, site.getusersitepackages()]
        folders.append(os.path.dirname(os.path.dirname(torch.__file__)))
        for folder in sorted(map(os.fsencode, folders), key=len, reverse=True):
            if len(folder) >= _MIN_FOLDER_LENGTH:
                content = content.replace(folder, b"/" * len(folder))
    return content
