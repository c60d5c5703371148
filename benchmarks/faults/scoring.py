"""Scores one family: vitbench's own reference job, C++ core and judge, beside three peers.

The variants enter the core as Python callables, in this process, because there are some two thousand of them.
"""

import copy
import dataclasses
import functools
import json
import logging
import os
import sys
import tempfile
import types
import warnings
from pathlib import Path

from vitbench.core import more_noise
from vitbench.core.checks.checklist import with_checklist
from vitbench.core.checks.verdicts import judge
from vitbench.core.launching.launcher import core_job
from vitbench.core.launching.launches import with_line
from vitbench.core.planning.specs import parse_model
from vitbench.records.case import Case, Dynamic, Reference
from vitbench.records.evidence import Evidence
from vitbench.records.job import Loadable, Mode, StoredModel
from vitbench.records.launch import Observation
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.target import EAGER, Target
from vitbench.records.user_file import DEFAULT_CALLING
from vitbench.records.words import Precision

CHECKERS = ("vitbench", "dynamo same", "assert_close", "allclose 1e-3")
GROUPS = IN_THE_GRAPH, ON_PLAIN_IMAGES, MIXED_SCALE, BESIDE_THE_ANSWER, PROMISES = (
    "in the graph",
    "on plain images",
    "mixed scale",
    "side effects, rare calls",
    "shapes, masks, top-k",
)
PRECISIONS = (Precision.FLOAT32, Precision.FLOAT16, Precision.BFLOAT16)
LARGE_BATCH = 64
"""It is scored in float32 alone, for half precision is too slow there on a CPU."""


@dataclasses.dataclass(frozen=True)
class Row:
    family: str
    batch: int
    precision: str
    group: str
    is_fault: bool
    name: str
    words: tuple
    """Each checker's."""


def score_family(family, batch, native_folder, compiler_cache, compiled_in):
    """`compiled_in` is the precision that gets an AOTI build."""
    from faults import promises, subtle
    from faults.rewrites import FAULTS, RIGHT_VARIANTS

    os.environ["TIMM_FUSED_ATTN"] = "2"  # So that every family's attention is one operator, which a fault can find.
    sys.path.append(native_folder)
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    rows = []

    def score(trial, group, faults, right=None, mode=Mode.CHECK):
        for name, rewrite in {**faults, **(right or {})}.items():
            if rewrite(trial.graph, trial.example) is not None:
                words = trial.words(lambda rewrite=rewrite: rewrite(trial.graph, trial.example), mode)
                rows.append(Row(family, batch, str(trial.reference.precision), group, name in faults, name, words))

    for precision in PRECISIONS if batch < LARGE_BATCH else PRECISIONS[:1]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
            trial = Trial(family, batch, precision, None, folder, compiler_cache)
            planted = {name: FAULTS[name] for name in trial.faults_that_change_something()}
            score(trial, IN_THE_GRAPH, planted, RIGHT_VARIANTS)
            score(trial, ON_PLAIN_IMAGES, subtle.ON_PLAIN_IMAGES)
            score(trial, BESIDE_THE_ANSWER, subtle.SIDE_EFFECTS)
            score(trial, BESIDE_THE_ANSWER, subtle.RARE, mode=Mode.TIME)

            trial = Trial(family, batch, precision, "with_outputs_of_mixed_scale", folder, compiler_cache)
            built = {"an AOTI build": trial.compiled()} if precision == compiled_in else {}
            score(trial, MIXED_SCALE, subtle.OF_MIXED_SCALE, {**RIGHT_VARIANTS, **built})
            score(trial, BESIDE_THE_ANSWER, subtle.VIEW_OF_INPUT)

            trial = Trial(family, batch, precision, "with_a_mask_and_a_top_k", folder, compiler_cache, as_a_graph=False)
            score(trial, PROMISES, promises.FAULTS, promises.RIGHT_VARIANTS)
    return rows


class Trial:
    def __init__(self, family, batch, precision, factory, folder, compiler_cache, as_a_graph=True):
        """Where it is no graph, its variants get the model itself and its batch, which is then free."""
        import torch

        from faults.families import FAMILIES
        from vitbench import models
        from vitbench.core.artifacts.worker import export
        from vitbench.core.reference import making as reference
        from vitbench.formats.program import worker as program
        from vitbench.worker import probes

        spec, kwargs = family, FAMILIES[family]
        if factory is not None:
            spec, kwargs = f"faults.families:{factory}", {"name": family}
        model = dataclasses.replace(
            parse_model(spec), kwargs=tuple((key, repr(value)) for key, value in kwargs.items())
        )
        self.reference = Reference(
            model, "cpu", precision, batch, None, Dynamic(None if as_a_graph else (batch, batch + 2))
        )
        torch.set_num_threads(1)
        facts = reference.ReferenceMaker(self.reference, folder).make()
        self.compiler_cache = compiler_cache
        self.stored = StoredModel(self.reference, facts, folder)
        torch.set_grad_enabled(False)
        self.graph, self.example = models.load(self.stored), batch
        if as_a_graph:
            self.exportable = export.exportable(self.stored)
            self.graph = program.plain_graph_module(program.exported_program(self.exportable)).eval()
            (self.example,) = self.exportable.example
        dtype = models.dtype_of(precision)
        eager = probes.EagerCall(models.load(self.stored), "cpu", dtype)
        truth = probes.EagerCall(models.widened(models.load(self.stored), torch.float64), "cpu", torch.float64)
        self.probes = [
            types.SimpleNamespace(inputs=inputs, eager=eager(inputs), truth=truth(inputs))
            for inputs in (copy.deepcopy(probe.inputs) for probe in probes.load(folder))
        ]
        self.eager = self.evidence(EAGER, models.load(self.stored))

    def faults_that_change_something(self):
        """Leaves out those that the family has no place for, and those that change no bit, such as TF32 in float16."""
        from faults.rewrites import FAULTS

        inputs = [self.example, self.example.flip(0) * 2 + 1, self.example]

        def answers(module):
            return [(answer.dtype, answer.tolist()) for answer in map(module, inputs)]

        made = {name: fault(self.graph, self.example) for name, fault in FAULTS.items()}
        return [name for name, module in made.items() if module is not None and answers(module) != answers(self.graph)]

    def compiled(self):
        from vitbench.formats.aoti import worker as aoti

        aoti.prepare(self.compiler_cache, "cpu")
        aoti.by_export(self.exportable, file := f"{self.stored.folder}/model.pt2")
        loaded = aoti.load(file, "cpu", DEFAULT_CALLING)
        return lambda graph, example: loaded

    def evidence(self, format, subject, mode=Mode.CHECK):
        import _vitbench_core

        from vitbench.core.parity.worker import noise
        from vitbench.worker.structure import flatten

        with tempfile.TemporaryDirectory() as folder:
            # Each variant starts from the reference as it was made, without the noise that another has asked for.
            for file in Path(self.stored.folder).glob("*.pt"):
                Path(folder, file.name).symlink_to(file)
            loadable = Loadable(dataclasses.replace(self.stored, folder=folder), format)
            answers, job_file = Path(folder, "answers"), Path(folder, "job.json")
            job = dataclasses.replace(core_job(loadable, mode), answers=str(answers), kept_answers=folder)
            job_file.write_text(json.dumps(dataclasses.asdict(job)))
            _vitbench_core.launch(str(job_file), lambda: subject, flatten)
            seen = functools.reduce(with_line, map(json.loads, answers.read_text().splitlines()), Observation())
            manifest = ReferenceManifest("", self.stored.facts.size, self.stored.facts)
            evidence = Evidence("", Case(self.reference, Target(format)), manifest, loadable=loadable, launches=(seen,))
            return more_noise.measure_where_undecided(with_checklist(evidence), noise.measured)

    def words(self, make, mode):
        """Each peer holds the answer to each of vitbench's probes against eager's, as soon as it is given."""
        import torch
        from torch._dynamo.utils import same

        from vitbench.worker.probes import answer_of

        def word(check):
            try:
                return (
                    "ok"
                    if all(check(*each) is not False for each in zip(answers, self.probes, strict=True))
                    else "broken"
                )
            except (AssertionError, RuntimeError):
                return "broken"

        subject = make()
        answers = [answer_of(subject(*copy.deepcopy(probe.inputs))) for probe in self.probes]
        return (
            str(judge(self.evidence("fx", make(), mode), self.eager).verdict),
            word(lambda answer, probe: bool(same(probe.eager, answer, probe.truth, tol=1e-3))),
            word(lambda answer, probe: torch.testing.assert_close(answer, probe.eager)),
            word(
                lambda answer, probe: all(
                    map(functools.partial(torch.allclose, rtol=1e-3, atol=1e-3), answer, probe.eager)
                )
            ),
        )
