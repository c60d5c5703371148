"""AOTI's routes, its packages and its errors."""

import json
import re
from pathlib import Path

from vitbench.formats.archive import Archive
from vitbench.formats.description import Format, InputCheck, Route, Symptoms, TritonBackend
from vitbench.formats.inductor.symptoms import MACHINE_FAULTS, SETTINGS
from vitbench.formats.program import libraries
from vitbench.records.errors import Cause, Failure
from vitbench.records.user_file import FileFacts

_DEFAULT_MODEL = "model"
_DIMENSION_FLAGS = {"0": "--batch", "2": "--size", "3": "--size"}


def _recognise(file: Path, archive: Archive | None) -> FileFacts | None:
    if archive is None:
        return None
    models = dict.fromkeys(match[1] for name in archive.names if (match := re.match(r"data/aotinductor/(.+?)/", name)))
    if not models:
        return None
    labels = [json.loads(archive.read(name)) for name in archive.names if name.endswith("metadata.json")]
    label: dict[str, str] = next((label for label in labels if "AOTI_DEVICE_KEY" in label), {})
    return FileFacts(
        device=label.get("AOTI_DEVICE_KEY"),
        instruction_sets=tuple(label.get("AOTI_CPU_ISA", "").lower().split()),
        libraries=libraries.of_types(archive.text(r"data/aotinductor/.*\.cpp")),
        model_names=(_DEFAULT_MODEL,) if _DEFAULT_MODEL in models else tuple(models),
    )


def _refusal(failure: Failure) -> Failure | None:
    """Turns an error of AOTI's input check into a usage failure. Its refusal of a dynamic batch of 1 is no mistake."""
    text = f"{failure.reason}\n{failure.detail}"
    if match := re.search(r"(?:unmatched dim value|dim value is too large) at (\d+), expected\D*(\d+)", text):
        flag = _DIMENSION_FLAGS.get(match[1], "--model")
        reason, remedy = (
            f"The package takes {match[2]} in dimension {match[1]} of an input.",
            f"Give the {flag} that it was exported for.",
        )
    elif "unmatched dtype" in text:
        reason, remedy = "The package takes another dtype.", "Give the --precision that it was exported for."
    elif match := re.search(
        r"unmatched (stride|device)|Expected \d+ inputs|inputs vector size|[Nn]umber of inputs", text
    ):
        reason, remedy = (
            f"The package takes other inputs ({match[0]}).",
            "Name a factory whose inputs() gives what it was exported for.",
        )
    else:
        return None
    return Failure(Cause.USAGE, reason, remedy=remedy)


def _whole_message(message: str, output: str) -> str:
    """Adds the cause that AOTI's error omits: libtorch's prefixed log line, then the package's own error line."""
    if "API call failed" not in message:
        return message
    printed = re.findall(r"^(?:Error|(?:\[.*?\] )?(Exception in aoti_torch)): (.*)", output, re.MULTILINE)[-2:]
    if len(printed) == 2 and not printed[0][0]:
        del printed[0]  # That line belongs to an earlier call.
    return "\n".join([*(text for _, text in printed), message])


FORMAT = Format(
    "aoti",
    calls_at_a_shape=2,
    often_wins_on=("cuda",),
    routes=(
        Route("export", "model.pt2"),
        Route("draft_export", "model.pt2", last_resort=True),
        Route("freezing", "model.pt2", only_when_pinned=True, most_gain=1.5),
        Route("max_autotune", "model.pt2", only_when_pinned=True, most_gain=1.5),
        Route(
            "int8", "model.pt2", only_when_pinned=True, lossy=True, needs=("torchao",), devices=("cpu",), most_gain=1.5
        ),
    ),
    by_default=True,
    runs_in_cpp=True,
    python_loader="aoti_load_package",
    compiles=True,
    settings=(*SETTINGS, "AOT_INDUCTOR_", "AOTINDUCTOR_"),
    tied_to="It is compiled against libtorch, and does not name the release. Check it again under any other.",
    triton=TritonBackend('platform: "torch_aoti"', "model.pt2", "INTRA_OP_THREAD_COUNT"),
    kinds_of_file=("an AOTI package",),
    recognise=_recognise,
    input_check=InputCheck("AOTI_RUNTIME_CHECK_INPUTS", _refusal),
    symptoms=Symptoms(machine_faults=MACHINE_FAULTS, whole_message=_whole_message),
)
