"""Runs a command on the simulated GPU."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import SimulatedGpu, UnsupportedError

parser = argparse.ArgumentParser(prog="python -m tests.simulated_gpu", description=__doc__)
parser.add_argument("--memory-mib", type=int, default=SimulatedGpu.memory_bytes >> 20, help="of each card")
parser.add_argument("--exclusive", action="store_true", help="a card takes one process at a time")
parser.add_argument("--fuser", action="store_true", help="let TorchScript's fuser run, which spoils the numbers")
parser.add_argument("command", nargs=argparse.PARSER)
flags = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    gpu = SimulatedGpu(Path(folder), flags.memory_mib << 20, flags.exclusive, flags.fuser)
    try:
        sys.exit(subprocess.call(flags.command, env={**os.environ, **gpu.environment}))
    except (UnsupportedError, FileNotFoundError) as error:
        parser.error(str(error))
