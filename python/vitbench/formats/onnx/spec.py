"""ONNX's routes, its files and its errors."""

import re
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from vitbench.formats.archive import Archive
from vitbench.formats.description import Format, Route, Symptoms, TritonBackend
from vitbench.records.errors import Cause
from vitbench.records.user_file import FileFacts
from vitbench.records.words import Precision

# A file is one protobuf message. These are the numbers of its fields.
_IR_VERSION, _MODEL_VERSION, _GRAPH, _OPERATOR_SETS, _LAST_FIELD = 1, 5, 7, 8, 40
_MAX_FIELDS = 100_000


def _recognise(file: Path, archive: Archive | None) -> FileFacts | None:
    if archive is not None:
        return None
    with file.open("rb") as stream:
        ends = dict(_fields(stream))
    if list(ends)[:1] != [_IR_VERSION] or _GRAPH not in ends:
        return None
    if _OPERATOR_SETS not in ends or max(ends.values()) > file.stat().st_size:
        raise ValueError("it begins as an ONNX file, and is cut short")
    return FileFacts()


def _fields(stream: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yields the number and end offset of each protobuf field, until one could not belong to an ONNX model."""
    for _ in range(_MAX_FIELDS):
        key, value = _read_varint(stream), _read_varint(stream)
        if key is None or value is None or not 0 < (field := key >> 3) <= _LAST_FIELD:
            return
        is_a_number = field in (_IR_VERSION, _MODEL_VERSION)
        if key & 7 != (0 if is_a_number else 2) or (not is_a_number and value >> 32):
            return
        yield field, stream.seek(0 if is_a_number else value, 1)


def _read_varint(stream: BinaryIO) -> int | None:
    """Reads a protobuf varint: seven bits a byte, lowest first, with the top bit set if another byte follows."""
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            return None
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    return None


def _reason(message: str) -> str | None:
    """Extracts an error's cause, without the exporter's advice on bug reports or the runtime's path and source line."""
    if "## Exception summary" in message:
        summary = message.rpartition("## Exception summary")[2]
        causes = re.findall(r"^<class '[\w.]*?(\w+)'>: (.*)", summary, re.MULTILINE)
        return ": ".join(causes[0]) if causes else None
    if match := re.search(r"\[ONNXRuntimeError\] : \d+ : \w+ : (.*)", message, re.DOTALL):
        text = re.sub(r"Load model from .*? failed:|/onnxruntime_src/\S+ .*?\)( const)? ", "", match[1])
        return f"ONNX Runtime: {' '.join(text.split())}"
    return None


def _being_translated(frame: FrameType) -> Iterator[str]:
    """Yields the stack trace stored in the node that is being translated, because the exporter never runs the model."""
    if frame.f_globals.get("__name__") == "torch.onnx._internal.exporter._core":
        yield f"{getattr(frame.f_locals.get('node'), 'stack_trace', None) or ''}\n"


_MACHINE_FAULTS = (
    (
        r"Unsupported model IR version|ONNX Runtime only \*guarantees\* support for models stamped",
        Cause.MACHINE,
        "The file is newer than this ONNX Runtime. Upgrade that, or export for an older opset and IR version.",
    ),
    (r"Failed to allocate memory for requested buffer", Cause.MEMORY, "Free some memory, or use a smaller --batch."),
)
_REMEDIES = (
    (
        r"No ONNX function found for|No decompositions registered for",
        "torch's ONNX exporter has no translation for that operator. Use other operators, or another format.",
    ),
    (
        r"Could not find an implementation for|Type 'tensor\(\w+\)' of input parameter .* is invalid",
        "ONNX Runtime lacks that operator in this dtype, on this device. Try --precision float32, or another format.",
    ),
    (
        r"is not a registered function/op",
        "The file needs an operator that ONNX Runtime lacks. Its library must be registered wherever the file runs.",
    ),
    (
        r"(?s)\[ONNXRuntimeError\].*([Ee]xternal (data|initializer)|cannot get file size)",
        "Its weights lie in a second file. Keep that beside it, whole and under the name that it was saved with.",
    ),
)

_EXPORTER = ("onnxscript",)

FORMAT = Format(
    "onnx",
    calls_at_a_shape=2,
    often_wins_on=("cpu",),
    routes=(
        Route("export", "model.onnx", needs=_EXPORTER),
        Route("draft_export", "model.onnx", last_resort=True, needs=_EXPORTER),
        Route("opset23", "model.onnx", only_when_pinned=True, needs=_EXPORTER, most_gain=1.5),
        Route("int8", "model.onnx", only_when_pinned=True, lossy=True, needs=_EXPORTER, devices=("cpu",)),
        Route(
            "int8_mixed",
            "model.onnx",
            only_when_pinned=True,
            lossy=True,
            needs=_EXPORTER,
            devices=("cpu",),
            chooses_on_images=True,
            mends="int8",
        ),
    ),
    needs=("onnx", "onnxruntime"),
    # ONNX Runtime's official builds send telemetry, from a thread that would run during the timing.
    environment={"ORT_DISABLE_TELEMETRY": "1"},
    has_own_runtime=True,
    timed_with="intra_op_num_threads={threads}, inter_op_num_threads=1, session.force_spinning_stop=1",
    shows_its_graph=True,
    profiles_itself=True,
    remedies={"unfused_attention": "opset23", "slow_integer_operator": "int8"},
    precision_varies=True,
    may_hide_an_overflow=True,
    lowers_on_cpu=(Precision.FLOAT16,),
    tied_to="It needs ONNX Runtime, on a GPU as onnxruntime-gpu. load.py also needs torch and numpy.",
    predicts_with="onnxruntime",
    triton=TritonBackend(
        'backend: "onnxruntime"',
        "model.onnx",
        "intra_op_thread_count",
        'optimization { execution_accelerators { gpu_execution_accelerator { name: "cuda" '
        'parameters { key: "use_tf32" value: "0" } } } }',
    ),
    kinds_of_file=("an ONNX file",),
    recognise=_recognise,
    symptoms=Symptoms(machine_faults=_MACHINE_FAULTS, remedies=_REMEDIES, reason=_reason, places=_being_translated),
)
