"""`vitbench sweep`."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline import catalogue
from vitbench.core.planning.cases import Request, plan_cases
from vitbench.core.results import files as results
from vitbench.core.results import nights
from vitbench.features.sweep.journal import Swept, open_journal
from vitbench.features.sweep.sweepers import Sweeper
from vitbench.formats import FORMATS
from vitbench.records.case import Case, digest
from vitbench.records.errors import UsageError
from vitbench.records.result import RESULT_SCHEMA, Command, Environment, Result
from vitbench.system import allocator, files, machine
from vitbench.system.parallel import in_parallel
from vitbench.system.progress import Progress
from vitbench.system.toolchain import Toolchain
from vitbench.system.workers import job_variables

Shard = tuple[int, int]
_SETTINGS = ("TORCH", "TIMM_", "PYTHONPATH", *(prefix for format in FORMATS.values() for prefix in format.settings))


@contextlib.contextmanager
def sweep(
    toolchain: Toolchain,
    sweeper: Sweeper,
    request: Request,
    shard: Shard | None,
    options: MeasureOptions,
    progress: Progress,
) -> Iterator[Result]:
    """Sweeps the models and yields the result. Store it inside the block: a clean exit discards the saved progress."""
    models = _by_model(plan_cases(catalogue.expand(request, toolchain.workers), sweeper.resolve), shard)
    cases = [case for group in models.values() for case in group]
    options.require_fit(cases)
    with open_journal(_key(toolchain, sweeper, cases, options)) as journal:
        # An exporter always runs, as in `export`.
        resumable = [spec for spec, group in models.items() if not any(case.target.exporter for case in group)]
        swept = {spec: entry for spec in resumable if (entry := journal.find(spec))}
        resumed, remaining = len(swept), [spec for spec in models if spec not in swept]

        def sweep_model(spec: str) -> None:
            with progress.step(spec):
                swept[spec] = sweeper.sweep(models[spec], options)
                journal.keep(spec, swept[spec])

        progress.phase(
            f"Sweeping, after {resumed} models that were finished" if resumed else "Sweeping", len(remaining)
        )
        in_parallel(sweep_model, remaining, sweeper.at_once(cases), stop=sweeper.stop)
        yield _result({spec: swept[spec] for spec in models}, shard, resumed)


def _by_model(cases: Sequence[Case], shard: Shard | None) -> dict[str, list[Case]]:
    """Groups the shard's cases by model. A shard takes every Nth model, so that large ones are spread evenly."""
    models = defaultdict(list)
    for case in cases:
        models[case.reference.model.spec].append(case)
    number, count = shard or (1, 1)
    if number > len(models):
        raise UsageError(f"Shard {number}/{count} is empty, for there are {len(models)} model(s). Use fewer shards.")
    return {spec: models[spec] for spec in list(models)[number - 1 :: count]}


def _key(toolchain: Toolchain, sweeper: Sweeper, cases: Sequence[Case], options: MeasureOptions) -> str:
    """Returns a digest of all that a verdict depends on, except the user's own files."""
    return digest(
        cases,
        options,
        type(sweeper).__name__,
        toolchain.workers.timeout_seconds,
        Path.cwd(),
        toolchain.installation,
        toolchain.native.folder,
        toolchain.gpus,
        machine.cpu_name(),
        allocator.settings(job_variables(), on_gpu=True),
        sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS)),
        files.source_digests(files.PACKAGE),
    )


def _result(swept: Mapping[str, Swept], shard: Shard | None, resumed: int) -> Result:
    known = {spec: model.result.environment for spec, model in swept.items() if model.result.environment.torch}
    environment = max(known.values(), key=lambda env: env.gpu is not None, default=Environment())
    elsewhere = defaultdict(list)
    for spec, model_environment in known.items():
        if unlike := nights.describe_differences(environment, model_environment):
            elsewhere[unlike].append(spec)
    notes = [f"This is shard {shard[0]} of {shard[1]}. `vitbench report` merges the shards."] if shard else []
    oldest = min(model.result.created for model in swept.values())
    notes += [f"{resumed} of {len(swept)} models were finished by an earlier try, from {oldest} on."] if resumed else []
    notes += [f"For {', '.join(specs)}: {unlike}." for unlike, specs in elsewhere.items()]
    return Result(
        RESULT_SCHEMA,
        results.now(),
        environment,
        tuple(case for model in swept.values() for case in model.result.cases),
        Command.SWEEP,
        partial=shard is not None and shard[1] > 1,
        notes=tuple(notes),
        shard=shard,
    )
