"""vitbench can see nothing inside a file that the function of `--runtime` loads."""

from vitbench.formats.runtime import worker
from vitbench.records.contents import WeightsSeen
from vitbench.records.user_file import Calling
from vitbench.worker.inside.opened import Opened


def open_file(file: str, device: str, calling: Calling) -> Opened:
    return Opened(worker.load(file, device, calling), lambda in_model, _: WeightsSeen(total=len(in_model)))
