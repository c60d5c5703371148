"""OpenVINO's routes, its files and its errors."""

import re
from dataclasses import replace
from pathlib import Path

from vitbench.formats.archive import Archive
from vitbench.formats.description import Format, Route, Symptoms
from vitbench.records.user_file import FileFacts

_HEAD_BYTES = 4096


def _recognise(file: Path, archive: Archive | None) -> FileFacts | None:
    with file.open("rb") as stream:
        if archive is not None or not re.match(
            rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\s", stream.read(_HEAD_BYTES)
        ):
            return None
    return FileFacts(device="cpu", companions=(file.with_suffix(".bin").name,))


def _reason(message: str) -> str | None:
    """Extracts the cause of an OpenVINO error, without the source locations that each of its layers adds."""
    if not re.search(r"(Exception from|failed at) src/", message):
        return None
    lines = [line.strip() for line in message.splitlines()]
    summary = [line.lstrip("- ") for line in lines if line.startswith("-- ")]
    causes = summary or [line for line in lines if line and not re.search(r"(Exception from|failed at) src/", line)]
    return f"OpenVINO: {' '.join(causes)[:400]}"


_PLAIN = Route("export", "model.xml", devices=("cpu",))
_LOSSY = replace(_PLAIN, only_when_pinned=True, lossy=True)

FORMAT = Format(
    "openvino",
    calls_at_a_shape=2,
    often_wins_on=("cpu",),
    routes=(
        _PLAIN,
        replace(_PLAIN, name="trace", last_resort=True),
        replace(_LOSSY, name="bfloat16", instruction_sets=("avx512_bf16", "amx_bf16")),
        replace(_LOSSY, name="int8", needs=("nncf",), chooses_on_images=True),
    ),
    needs=("openvino",),
    # OpenVINO and NNCF send telemetry when they are imported.
    environment={"OPENVINO_TELEMETRY_OPTOUT": "1"},
    has_own_runtime=True,
    timed_with="INFERENCE_NUM_THREADS={threads}, NUM_STREAMS=1, ENABLE_CPU_PINNING=NO, and the file's own precision",
    shows_its_graph=True,
    profiles_itself=True,
    precision_varies=True,
    lowers_on_cpu=(),
    tied_to="It needs OpenVINO, which by default computes in bfloat16 or float16 on a CPU that can. load.py sets the "
    "precision that was checked, and also needs torch and numpy.",
    predicts_with="openvino",
    triton="Triton's OpenVINO backend has no setting for the precision, so on some CPUs it computes in bfloat16 or "
    "float16 where the file was checked in float32",
    kinds_of_file=("OpenVINO's .xml",),
    recognise=_recognise,
    symptoms=Symptoms(
        remedies=(
            (
                r"No conversion rule found for operations",
                "OpenVINO has no translation for that operator. Use other operators, or another format.",
            ),
            (
                r"Empty weights data in bin file|Incorrect weights in bin file",
                "Its weights lie in a .bin of the same name. Keep that beside it, and whole.",
            ),
        ),
        reason=_reason,
    ),
)
