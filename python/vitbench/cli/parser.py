"""The commands and their flags. It imports nothing heavy, so that --help is instant."""

import argparse
import functools
import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

import vitbench
from vitbench.formats import FORMATS, NAMED
from vitbench.formats.recognition import kinds_of_file
from vitbench.records.case import PATIENCE_SECONDS
from vitbench.records.errors import UsageError, suggestion

Flags = Callable[[argparse.ArgumentParser], None]
_EXIT_CODES = (
    "Exit codes: 1 something is broken or unverifiable; 2 usage or environment, or something is stale or incomplete; "
    "3 something is slow; else 0."
)
_EXIT_CODES_OF_CHANGE = (
    "Exit codes: 1 a case broke, vanished, changed its answers, or gained fallback or removed_api; "
    "2 usage or environment, or something was not compared; 3 one got slower; else 0."
)
_USUAL_FORMATS = [format.name for format in FORMATS.values() if format.by_default and format.has_file]
_MODEL = "timm:NAME, torchvision:NAME, hf:REPO_OR_DIR, vit-pytorch:NAME, file.py:factory or package.module:factory"

_LABELS = "the names of the classes, in the model's order: one a line, or a JSON list"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].partition(" ")[0]
        hint = suggestion(unknown, self._option_string_actions) if unknown.startswith("-") else ""
        raise UsageError(f"{message[0].upper()}{message[1:]}.{hint} See `{self.prog} --help`.")


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 10,000")
    return int(text)


def _seconds(text: str, *, may_be_zero: bool = False) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= 1e6 or not (seconds or may_be_zero):
        lower_bound = "from 0" if may_be_zero else "above 0, and"
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds {lower_bound} up to a million")
    return seconds


def _milliseconds(text: str) -> float:
    try:
        return _seconds(text.strip().lower().removesuffix("ms"))
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of milliseconds above 0, such as 50") from None


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,5})\s*/\s*([0-9]{1,5})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not K/N with K from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def _address(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty. Give ray://HOST:PORT, HOST:PORT, auto or local")
    return text.strip().lower()


def _select(parser: argparse.ArgumentParser, *, exports: bool = True) -> None:
    """Adds the flags that select the models, formats, shapes, weights and accuracy budgets."""
    add = parser.add_argument_group(
        "what to export" if exports else "what the file is held against",
        "Repeat a flag, or give a comma list. Flags override the suite.",
    ).add_argument
    add("--suite", metavar="NAME|FILE", help="a built-in suite, or a TOML file (default, with no model: the device's)")
    if exports:
        add(
            "--format",
            action="append",
            metavar="F",
            help=f"{', '.join(NAMED[1:])}; FORMAT:ROUTE pins a route; FILE.py:FUNCTION is your own exporter "
            f"(default: {', '.join(_USUAL_FORMATS)})",
        )
    add("--runtime", metavar="FILE.py:FUNCTION", help="loads a file of a format that vitbench does not know")
    add("--device", metavar="D", help="auto, cpu or cuda[:N] (default: auto)")
    add(
        "--precision",
        action="append",
        metavar="P",
        help="float32, tf32, float16 or bfloat16 (default: float16 on CUDA, float32 on the CPU)",
    )
    add("--batch", action="append", metavar="N", help="(default: 1)")
    add("--size", action="append", metavar="H[xW]", help="(default: the model's own, else 224)")
    add(
        "--dynamic",
        action="append",
        metavar="batch|size[=MIN:MAX]|none",
        help="the shapes that one file must take (default: those that it declares)",
    )
    add("--inputs", action="append", metavar="FILE", help="images, folders of them, .npy or .pt, to check on as well")
    add(
        "--pretrained", action="store_true", default=None, help="the library's published weights (default: seeded ones)"
    )
    add("--weights", metavar="FILE", help="a .safetensors or .pth checkpoint")
    add("--weights-key", metavar="KEY[.PREFIX]", help="the set of weights to take from it, such as teacher.backbone")
    add("--submodule", metavar="PATH", help="use this submodule as the model, such as encoder")
    add("--output", action="append", metavar="NAME", help="keep these outputs, in this order")
    add(
        "--model-kwargs",
        action="append",
        metavar="KEY=VALUE",
        help="for the model's constructor; never split at commas",
    )
    add("--mean", metavar="M[,M,M]", help="the preprocessing's mean, on a scale of 0 to 1")
    add("--std", metavar="S[,S,S]", help="its standard deviation")
    add(
        "--crop-pct",
        metavar="P",
        help="the share of each side that its crop keeps. With --mean and --std, the preprocessing is not guessed",
    )
    add(
        "--crop-mode",
        metavar="center|squash",
        help="whether it keeps the aspect ratio (default: the library's, else center)",
    )
    add("--interpolation", metavar="NAME", help="how it resizes (default: the library's, else bicubic)")
    add("--preprocessing", metavar="library", help="your weights were trained with the library's own preprocessing")
    add("--labels", metavar="FILE", help=_LABELS)
    add("--min-cosine", metavar="X", help="allow a lossy file whose cosine with eager is X or more on all --inputs")
    add("--min-top1", metavar="X", help="allow a lossy file that keeps eager's top class on this share of --inputs")
    add("--validation", metavar="DIR|FILE.csv", help="labelled images, on which to measure each case's accuracy")
    add("--metric", metavar="FILE.py:FUNCTION", help="scores one image of --validation, in place of top-1")
    add("--max-accuracy-drop", metavar="POINTS", help="allow a lossy file that loses no more accuracy than this")


_reference_flags = functools.partial(_select, exports=False)


def _measure(parser: argparse.ArgumentParser, *, always_times: bool = False) -> None:
    add = parser.add_argument_group("how to measure").add_argument
    if not always_times:
        add("--parity-only", action="store_true", help="check the answers, and skip the timing")
    add("--rounds", type=_count, default=3, metavar="N", help="the least number of rounds (default: 3)")
    add(
        "--patience",
        type=functools.partial(_seconds, may_be_zero=True),
        default=PATIENCE_SECONDS,
        metavar="SECONDS",
        help="how long to keep timing each model, batch and size while a speed is too close to its limit to call "
        f"(default: {PATIENCE_SECONDS:g}). With 0, only a case that looks slow gets ten more rounds",
    )
    _launch(add)
    add(
        "--callers", type=_count, metavar="N", help="also call each file from N threads at once, and check every answer"
    )
    add(
        "--soak",
        type=_seconds,
        metavar="SECONDS",
        help="also keep calling each file for this long, and look for a leak",
    )


def _launch(add: Callable[..., object]) -> None:
    add("--threads", type=_count, default=1, metavar="N", help="CPU threads of a launch (default: 1)")
    add(
        "--max-startup",
        type=_seconds,
        metavar="SECONDS",
        help="a file is slow if it takes longer than this from being opened to its first call at steady speed",
    )
    add("--cuda-graphs", action="store_true", help="check and time each case, eager too, as a CUDA graph")
    add(
        "--allow",
        action="append",
        metavar="KIND[:SUBJECT]",
        help="waive something that could not be checked; the message that exits 2 gives the value",
    )


def _margin(add: Callable[..., object]) -> None:
    add(
        "--margin",
        metavar="PERCENT",
        help="how much slower still counts as ok (default: 5; 3 in history; on CUDA, 2 in releases and diff)",
    )


def _output(parser: argparse.ArgumentParser, *, judges: bool = True) -> None:
    add = parser.add_argument_group("what to write, and what fails").add_argument
    add("--json", type=Path, metavar="FILE", help="the result file, in place of a new one in --results")
    add(
        "--results",
        type=Path,
        metavar="DIR",
        help="where to store the result (default: ./results for a command that measures, other than diff and ship)",
    )
    add("--markdown", type=Path, metavar="FILE", help="for a job summary or a pull request")
    add("--junit", type=Path, metavar="FILE", help="JUnit XML")
    add("--benchmark-json", type=Path, metavar="FILE", help="as pytest-benchmark saves its runs")
    add("--html", type=Path, metavar="FILE", help="one page that works offline")
    if judges:
        _margin(add)
    add(
        "--fail-on",
        action="append",
        metavar="LIST|none",
        help="verdicts and kinds of finding that also exit 1; with `none`, no verdict fails",
    )


def _artifacts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--artifacts", type=Path, default=Path("artifacts"), metavar="DIR", help="(default: ./artifacts)"
    )


def _timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=_seconds, default=900.0, metavar="SECONDS", help="a job's deadline (default: 900)"
    )


def _build_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=_count, metavar="N", help="how many at once (default: one a core and one more, as memory allows)"
    )
    parser.add_argument("--force", action="store_true", help="reuse nothing")


def _tune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument(
        "--max-p99", type=_milliseconds, metavar="MILLISECONDS", help="only a case whose p99 is within this can win"
    )
    _build_flags(parser)
    parser.epilog = (
        "Without --format, every route that suits the device is tried. With a budget, so are the lossy ones and lower "
        "precisions. Several batches are ranked by images a second. "
        "Exit codes: 0 if a case is right; 2 usage or environment; else 1."
    )


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help=_MODEL)
    _build_flags(parser)
    parser.add_argument("--strict", action="store_true", help="exit 1 if any export fails")
    parser.epilog = "Exit codes: 2 usage or environment; 0 if an artifact was saved or reused; else 1."


def _baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline", type=Path, metavar="DIR", help="also compare this run with the results in this folder"
    )
    parser.add_argument(
        "--accept",
        action="store_true",
        help="store this run there as the first or the new baseline; no change fails it",
    )


def _run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", metavar="D", help="only the cases exported for cpu or cuda[:N]")
    parser.add_argument("-k", dest="text", default="", metavar="TEXT", help="only the cases whose id contains this")
    _baseline(parser)
    parser.add_argument("--python", metavar="PATH", help="run the same artifacts under this interpreter's torch")


def _check(parser: argparse.ArgumentParser) -> None:
    kinds = f"{kinds_of_file()}. Loading it runs its code"
    parser.add_argument("files", nargs="+", metavar="FILE", help=kinds)
    parser.add_argument("--model", help=f"what it was exported from: {_MODEL}. Or an older file, to stand in for it")
    parser.add_argument("--pairs", metavar="FILE", help="in place of --model: a .pt of inputs and their outputs")
    _baseline(parser)
    parser.add_argument("--python", metavar="PATH", help="check under this interpreter's torch")


def _explain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT|FILE", help="a part of a case's id; with --model, a file as for check")
    parser.add_argument("--model", help=f"what the file was exported from: {_MODEL}")
    parser.add_argument(
        "--repro", type=Path, metavar="FILE.py", help="write a script that shows the fault without vitbench"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write what was found")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="one page that works offline, with a plot of the modules"
    )
    parser.add_argument(
        "--trace", type=Path, metavar="FILE", help="the profile, for Perfetto (default for TEXT: beside the artifact)"
    )
    parser.add_argument("--parity-only", action="store_true", help="skip the timing and the profile")
    _launch(parser.add_argument)
    _margin(parser.add_argument)
    parser.epilog = _EXIT_CODES


def _ship(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="a case's id, or a part that only one file's cases have")
    parser.add_argument("--to", type=Path, required=True, metavar="DIR", help="written only if the case is right")
    parser.add_argument(
        "--with-inputs", action="store_true", help="also put your own images, and their names, into the folder"
    )
    parser.add_argument("--labels", metavar="FILE", help=f"{_LABELS} (default: those of the export)")
    parser.add_argument(
        "--triton", action="store_true", help="also write a model repository for Triton Inference Server"
    )
    parser.epilog = (
        "Exit codes: 0 written; 3 written, and slow; 2 usage or environment, stale or incomplete; 1 not right."
    )


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD.json")
    parser.add_argument("new", type=Path, metavar="NEW.json")
    parser.epilog = _EXIT_CODES_OF_CHANGE


def _history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path("results"), metavar="DIR", help="(default: ./results)"
    )
    parser.epilog = _EXIT_CODES_OF_CHANGE


def _releases(parser: argparse.ArgumentParser) -> None:
    kinds = "2.14.1, stable, test:2.17.0, nightly[:DATE], or the path of a Python interpreter. Oldest first"
    parser.add_argument("torches", nargs="+", metavar="TORCH", help=kinds)
    parser.add_argument("--model", action="append", default=[], help=_MODEL)
    parser.add_argument("--bisect", action="store_true", help="find the first release that shows what got worse")
    parser.epilog = _EXIT_CODES_OF_CHANGE


def _diff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", help="the git revision to compare the working tree with, such as main")
    parser.add_argument("--model", action="append", default=[], help=_MODEL)
    parser.add_argument("--accept", action="store_true", help="list the changes, and exit as `run` would")
    parser.epilog = _EXIT_CODES_OF_CHANGE


def _sweep(parser: argparse.ArgumentParser) -> None:
    patterns = "a model, or a quoted pattern over timm's or torchvision's, such as 'timm:*vit*'"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=patterns)
    parser.add_argument("--shard", type=_shard, metavar="K/N", help="only every Nth model, from the Kth on")
    parser.add_argument(
        "--ray",
        type=_address,
        metavar="ADDRESS",
        help="run on a Ray cluster: ray://HOST:PORT; from a node, HOST:PORT or auto; or local to start one",
    )


def _cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prune", action="store_true", help="remove what neither a running command nor this Python's torch uses"
    )


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="RESULT.json", help="several runs are merged")
    parser.epilog = _EXIT_CODES


COMMANDS: dict[str, tuple[str, Sequence[Flags]]] = {
    "export": (
        f"Save models as files: by default {', '.join(_USUAL_FORMATS)}.",
        (_export, _artifacts, _timeout, _select),
    ),
    "run": ("Check and time what the latest export asked for.", (_run, _artifacts, _timeout, _measure, _output)),
    "check": (
        "Check and time files that vitbench did not make.",
        (_check, _timeout, _reference_flags, _measure, _output),
    ),
    "tune": (
        "Find the fastest file that is right.",
        (_tune, _artifacts, _timeout, _select, functools.partial(_measure, always_times=True), _output),
    ),
    "explain": (
        "Say where a case or a file goes wrong, or where its time goes.",
        (_explain, _artifacts, _timeout, _reference_flags),
    ),
    "ship": (
        "Check one case afresh, and write its file with a loader, saved answers and the evidence.",
        (_ship, _artifacts, _timeout, _measure, _output),
    ),
    "compare": ("Say what changed between two results.", (_compare, _output)),
    "history": ("Say what changed over the nights in a folder, and when.", (_history, _output)),
    "releases": ("Say whether torch can be upgraded.", (_releases, _timeout, _select, _measure, _output)),
    "diff": ("Say what your changes do to the exports.", (_diff, _timeout, _select, _measure, _output)),
    "sweep": ("Export, judge and delete many models, one at a time.", (_sweep, _timeout, _select, _measure, _output)),
    "report": ("Write reports from stored results.", (_report, functools.partial(_output, judges=False))),
    "doctor": ("Say what is missing, and how to get it.", (_timeout,)),
    "cache": ("List the artifacts, torch environments and builds that fill the disk.", (_cache, _artifacts)),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parses the command line. For --help or --version, it prints the text and exits."""
    if arguments and arguments[0] in COMMANDS:
        summary, flags = COMMANDS[arguments[0]]
        parser = _Parser(f"vitbench {arguments[0]}", description=summary, allow_abbrev=False)
        parser.epilog = _EXIT_CODES if _output in flags else None
        for add_to in flags:
            add_to(parser)
        return parser.parse_intermixed_args(arguments[1:], argparse.Namespace(command=arguments[0]))

    listing = "".join(f"  {name:10}{summary}\n" for name, (summary, _) in COMMANDS.items())
    parser = _Parser(
        "vitbench",
        usage="vitbench COMMAND [FLAGS]",
        description=f"Are your exported Vision Transformers right, and are they fast?\n\ncommands:\n{listing}",
        epilog="Start with: vitbench export && vitbench run",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"vitbench {vitbench.__version__}")
    if arguments and not arguments[0].startswith("-"):
        raise UsageError(
            f"There is no command {arguments[0]!r}.{suggestion(arguments[0], COMMANDS)} See `vitbench --help`."
        )
    parser.parse_args(arguments)
    raise UsageError(f"Name a command.\n{parser.format_help().rstrip()}")


def typed_kwargs(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Returns each KEY=VALUE that may be meant for --model-kwargs, even if the flag is mistyped or left out."""
    matches = (
        re.fullmatch(r"(?:--(?:model|kw)[\w-]*=)?\s*(\w[\w-]*)\s*=\s*(.*)", argument, re.DOTALL)
        for before, argument in pairwise(arguments)
        if not re.fullmatch(r"--(dynamic|inputs|weights|artifacts|json|results|baseline|suite|to)|-k", before)
    )
    return [(match[1], match[2]) for match in matches if match]


def exported_into(arguments: Sequence[str]) -> Path | None:
    """Returns the artifacts folder of an `export` command, even if its other flags are mistyped, or else None."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    _artifacts(parser)
    return Path(parser.parse_known_args(arguments)[0].artifacts) if list(arguments[:1]) == ["export"] else None
