"""Nights of `vitbench run` on the fake launcher, with its real flags, files and closing line."""

import json
import math
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

from fake_launcher import FakeLauncher, ready
from made_up import created
from vitbench.cli.options import baseline_of, measure_options
from vitbench.cli.outputs import Outputs
from vitbench.cli.parser import parse
from vitbench.core.pipeline.observing import Observer
from vitbench.core.pipeline.pipeline import judged
from vitbench.records.result import Command
from vitbench.system.progress import Silent


@dataclass
class _Machine(FakeLauncher):
    settings: dict = field(default_factory=dict)

    def environment(self, *arguments):
        return replace(super().environment(*arguments), **self.settings)


@dataclass
class Nightly:
    """Its aoti case takes half of eager's time, so that only the nights can find it slow."""

    folder: Path
    night: int = 0
    last: dict = field(default_factory=dict)
    launch_noise: float = 0.0
    generator: random.Random = field(default_factory=lambda: random.Random(0))

    def __call__(self, *flags, slowdown=1.0, pace=1.0, error=1e-7, formats=("aoti",), partial=False, **settings):
        """The exit code."""

        def noisy(call_us):
            return lambda _: call_us * pace * math.exp(self.generator.gauss(0, self.launch_noise))

        place = [] if any(flag.startswith("--json") for flag in flags) else [f"--results={self.folder}"]
        parsed = parse(["run", f"--baseline={self.folder}", *place, *flags])
        outputs, options = Outputs.of(parsed, []), measure_options(parsed)
        calls_us = {"eager": noisy(1000), "fx": noisy(900), "aoti": noisy(500 * slowdown)}
        observer = Observer(_Machine(calls_us, errors={"aoti": error}, settings=settings), options, Silent())
        result = judged(observer, [ready(*formats)], Command.RUN, baseline_of(parsed), partial=partial).result
        before, date = set(self.folder.glob("*.json")), created(self.night)
        code = outputs.deliver(replace(result, created=date))
        self.night += 1
        self.last = next((json.loads(file.read_text()) for file in set(self.folder.glob("*.json")) - before), {})
        return code

    @property
    def changes(self):
        return {(change["id"], change["change"]): change for change in self.last["changes"] or ()}

    @property
    def files(self):
        return sorted(self.folder.glob("*.json"))
