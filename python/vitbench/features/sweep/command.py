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
    """Finished models are kept for another try until the block has ended well, so store the result within it."""
    models = _by_model(plan_cases(catalogue.expand(request, toolchain.workers), sweeper.resolve), shard)
    cases = [case for own in models.values() for case in own]
    options.require_fit(cases)
    with open_journal(_key(toolchain, sweeper, cases, options)) as journal:
        # An exporter always runs, as in `export`.
        resumable = [spec for spec, own in models.items() if not any(case.target.exporter for case in own)]
        swept = {spec: found for spec in resumable if (found := journal.find(spec))}
        resumed, todo = len(swept), [spec for spec in models if spec not in swept]

        def take(spec: str) -> None:
            with progress.step(spec):
                swept[spec] = sweeper.sweep(models[spec], options)
                journal.keep(spec, swept[spec])

        progress.phase(f"Sweeping, after {resumed} models that were finished" if resumed else "Sweeping", len(todo))
        in_parallel(take, todo, sweeper.at_once(cases), stop=sweeper.stop)
        yield _result({spec: swept[spec] for spec in models}, shard, resumed)


def _by_model(cases: Sequence[Case], shard: Shard | None) -> dict[str, list[Case]]:
    """Shards take every Nth model, so that each gets its share of a family's large ones."""
    models = defaultdict(list)
    for case in cases:
        models[case.reference.model.spec].append(case)
    number, count = shard or (1, 1)
    if number > len(models):
        raise UsageError(f"Shard {number}/{count} is empty, for there are {len(models)} model(s). Use fewer shards.")
    return {spec: models[spec] for spec in list(models)[number - 1 :: count]}


def _key(toolchain: Toolchain, sweeper: Sweeper, cases: Sequence[Case], options: MeasureOptions) -> str:
    """All that a verdict depends on, but for the user's own files."""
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
    known = {spec: each.result.environment for spec, each in swept.items() if each.result.environment.torch}
    environment = max(known.values(), key=lambda each: each.gpu is not None, default=Environment())
    elsewhere = defaultdict(list)
    for spec, own in known.items():
        if unlike := nights.unlikeness(environment, own):
            elsewhere[unlike].append(spec)
    notes = [f"This is shard {shard[0]} of {shard[1]}. `vitbench report` merges the shards."] if shard else []
    oldest = min(each.result.created for each in swept.values())
    notes += [f"{resumed} of {len(swept)} models were finished by an earlier try, from {oldest} on."] if resumed else []
    notes += [f"For {', '.join(specs)}: {unlike}." for unlike, specs in elsewhere.items()]
    return Result(
        RESULT_SCHEMA,
        results.now(),
        environment,
        tuple(case for each in swept.values() for case in each.result.cases),
        Command.SWEEP,
        partial=shard is not None and shard[1] > 1,
        notes=tuple(notes),
        shard=shard,
    )
