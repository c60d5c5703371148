"""Profiles eager and one case. They take turns in one process, so both meet the same conditions."""

import functools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vitbench import models
from vitbench.core.profile import trace
from vitbench.formats import FORMATS, worker_of
from vitbench.records.profile import Profile, ProfileJob, ProfileStep
from vitbench.records.target import EAGER
from vitbench.worker import loading, probes
from vitbench.worker.inside.names import in_the_model
from vitbench.worker.structure import placed

_WARM_UP_CALLS, _LEAST_CALLS, _MOST_CALLS, _SECONDS = 3, 2, 10, 3


def run(job: ProfileJob) -> Profile:
    torch.set_num_threads(job.threads)
    loadable, device, format = job.loadable, job.loadable.reference.device, FORMATS[job.loadable.format]
    original = probes.load(loadable.model.folder)[job.probe].inputs

    def inputs() -> Any:
        return placed(original, device, models.dtype_of(loadable.model.precision))

    is_eager = loadable.file is None and not format.compiles
    subjects, runtime_steps = {EAGER: (model := _marking_modules(models.load(loadable.model)))}, None
    if format.profiles_itself:
        loading.import_what_it_needs(loadable)
        runtime_steps = loading.contents_of(format.name).profile(loadable.file, device, loadable.calling, inputs())
    elif not is_eager:
        if format.compiles_in_launch:
            worker_of(format.name).prepare(job.compiler_cache, device)
        subjects[format.name] = loading.load(loadable)
        if format.marks_its_modules:
            loading.contents_of(format.name).mark_modules(subjects[format.name], _mark)

    events = _trace(subjects, inputs, device, job.trace)
    steps = trace.steps_of(events, format.name, is_compiled=format.compiles) if runtime_steps is None else runtime_steps
    return Profile(_with_the_models_names(steps, model), tuple(trace.steps_of(events, EAGER)))


def _mark(module: str | None) -> None:
    with torch.profiler.record_function(trace.UNKNOWN_MODULE_MARK if module is None else trace.MODULE_MARK + module):
        pass


def _marking_modules(model: Any) -> Any:
    """Adds hooks that mark in the trace where each module starts, and where its caller goes on."""
    running: list[str] = []

    def enter(name: str, *_: Any) -> None:
        running.append(name)
        _mark(name)

    def leave(*_: Any) -> None:
        running.pop()
        _mark(running[-1] if running else "")

    # A hook on one of its parts would turn off this layer's fused path, which the timed calls take.
    fused = tuple(
        f"{name}." for name, module in model.named_modules() if type(module) is torch.nn.TransformerEncoderLayer
    )
    for name, module in model.named_modules():
        if not f"{name}.".startswith(fused) and not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(functools.partial(enter, name))
            module.register_forward_hook(leave)
    return model


def _trace(subjects: Mapping[str, Any], inputs: Callable[[], Any], device: str, file: str) -> list[trace.Event]:
    def take_turns() -> None:
        for name, subject in subjects.items():
            arguments = inputs()
            with torch.inference_mode(), torch.profiler.record_function(name):
                subject(*arguments)
                if device != "cpu":
                    torch.cuda.synchronize()

    for _ in range(_WARM_UP_CALLS):
        take_turns()
    on_gpu = [] if device == "cpu" else [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU, *on_gpu], record_shapes=True, with_modules=True
    ) as profiler:
        end = time.monotonic() + _SECONDS
        for number in range(_MOST_CALLS):
            if number < _LEAST_CALLS or time.monotonic() < end:
                take_turns()
    profiler.export_chrome_trace(file)
    events: list[trace.Event] = json.loads(Path(file).read_bytes())["traceEvents"]
    return events


def _with_the_models_names(steps: Sequence[ProfileStep], model: Any) -> tuple[ProfileStep, ...]:
    """Renames each step's module to the model's name for it, or for the nearest module around it."""
    in_model = {name for name, _ in model.named_modules() if name}

    def enclosing(name: str) -> list[str]:
        parts = name.split(".")
        return [".".join(parts[:end]) for end in range(len(parts), 0, -1)]

    names = in_the_model({outer for step in steps if step.module for outer in enclosing(step.module)}, in_model)
    return tuple(
        replace(step, module=next((names[outer] for outer in enclosing(step.module) if outer in names), None))
        if step.module
        else step
        for step in steps
    )
