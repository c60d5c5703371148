"""Scores one family: vitbench's own reference job, C++ core and judge, beside three peers.

The variants enter the core as Python callables, in this process, because there are some two thousand of them.
"""

import dataclasses
import json
import logging
import os
import sys
import tempfile
import warnings
from pathlib import Path

from vitbench.host.launcher import Launcher
from vitbench.host.launches import note
from vitbench.host.specs import parse_model
from vitbench.judge.verdicts import rule_on
from vitbench.records.case import Case, Reference
from vitbench.records.evidence import Evidence
from vitbench.records.formats import Format, Target
from vitbench.records.job import Mode, ReferenceJob, StoredModel
from vitbench.records.launch import LaunchRecord
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.words import Precision

BATCH = 2
CHECKERS = ("vitbench", "dynamo same", "assert_close", "allclose 1e-3")
PRECISIONS = (Precision.FLOAT32, Precision.FLOAT16, Precision.BFLOAT16)


def score_family(family, native_folder, compiler_cache, compiled_in):
    """Rows of (family, precision, weights, is a fault, name, each checker's word). `compiled_in` gets an AOTI build."""
    os.environ["TIMM_FUSED_ATTN"] = "2"  # So that every family's attention is one operator, which a fault can find.
    sys.path.append(native_folder)
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    rows = []
    for precision in PRECISIONS:
        planted = None
        for weights in ("seeded", "default"):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
                trial = Trial(family, precision, weights, folder, compiler_cache)
                planted = planted or trial.faults_that_change_something()
                variants = trial.variants(planted, compiled=(precision, weights) == (compiled_in, "seeded"))
                rows += [
                    (family, str(precision), weights, name in planted, name, trial.words(make))
                    for name, make in variants
                ]
    return rows


class Trial:
    def __init__(self, family, precision, weights, folder, compiler_cache):
        import torch

        from faults.families import FAMILIES
        from vitbench.worker import compat, models
        from vitbench.worker.formats import program
        from vitbench.worker.jobs import export, reference

        spec, kwargs = family, FAMILIES[family]
        if weights == "default":
            spec, kwargs = "faults.families:with_default_weights", {"name": family}
        model = dataclasses.replace(
            parse_model(spec), kwargs=tuple((key, repr(value)) for key, value in kwargs.items())
        )
        self.reference = Reference(model, "cpu", precision, BATCH, None)
        survey = reference.run(ReferenceJob(self.reference, folder, threads=1)).survey
        self.stored = StoredModel(self.reference, survey, folder)
        torch.set_grad_enabled(False)
        self.exportable = export.exportable(self.stored, compiler_cache)
        self.graph = program.plain_graph_module(program.export(self.exportable)).eval()
        (self.example,) = self.exportable.example
        self.eager_answer = models.load(self.stored)(self.example)
        self.truth = compat.cast_floating(models.load(self.stored), torch.float64)(self.example.double())
        self.eager = self.evidence(Format.EAGER, models.load(self.stored))

    def faults_that_change_something(self):
        """Leaves out those that the family has no place for, and those that change no bit, such as TF32 in float16."""
        from faults.rewrites import FAULTS

        inputs = [self.example, self.example.flip(0) * 2 + 1, self.example]

        def answers(module):
            return [(answer.dtype, answer.tolist()) for answer in map(module, inputs)]

        made = {name: fault(self.graph, self.example) for name, fault in FAULTS.items()}
        return [name for name, module in made.items() if module is not None and answers(module) != answers(self.graph)]

    def variants(self, planted, compiled):
        from faults.rewrites import FAULTS, RIGHT_VARIANTS
        from vitbench.worker.formats import aoti

        for name, rewrite in {**{name: FAULTS[name] for name in planted}, **RIGHT_VARIANTS}.items():
            if rewrite(self.graph, self.example) is not None:
                yield name, lambda rewrite=rewrite: rewrite(self.graph, self.example)
        if compiled:
            aoti.export(self.exportable, file := f"{self.stored.folder}/model.pt2")
            yield "an AOTI build", lambda: aoti.load(file, "cpu")

    def evidence(self, format, subject):
        import _vitbench_core

        from vitbench.worker.structure import flatten

        answers, job_file = Path(self.stored.folder, "answers"), Path(self.stored.folder, "job.json")
        answers.unlink(missing_ok=True)
        job = dataclasses.replace(Launcher(None, self.stored, format).job(Mode.CHECK), answers=str(answers))
        job_file.write_text(json.dumps(dataclasses.asdict(job)))
        _vitbench_core.launch(str(job_file), lambda: subject, flatten)
        record = LaunchRecord()
        for line in answers.read_text().splitlines():
            note(record, json.loads(line))
        manifest = ReferenceManifest("", self.stored.survey.size, self.stored.survey)
        return Evidence("", Case(self.reference, Target(format)), manifest, launches=[record])

    def words(self, make):
        """The peers are used as their users do: one call, on the exporter's own example, against eager."""
        import torch
        from torch._dynamo.utils import same

        def passes(check):
            try:
                return "ok" if check() is not False else "broken"
            except (AssertionError, RuntimeError):
                return "broken"

        answer, eager = make()(self.example), self.eager_answer
        return (
            str(rule_on(self.evidence(Format.FX, make()), self.eager).verdict),
            passes(lambda: bool(same(eager, answer, self.truth, tol=1e-3))),
            passes(lambda: torch.testing.assert_close(answer, eager)),
            passes(lambda: torch.allclose(answer, eager, rtol=1e-3, atol=1e-3)),
        )
