"""Judges a Python function as `check` judges a file, with the real reference, core and judge, and no other process."""

import functools
import json
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from vitbench.core import more_noise
from vitbench.core.checks.checklist import with_checklist
from vitbench.core.checks.verdicts import judge
from vitbench.core.launching.launcher import core_job
from vitbench.core.launching.launches import with_line
from vitbench.core.parity.worker import noise
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference.making import ReferenceMaker
from vitbench.records.case import Case, Dynamic, Reference
from vitbench.records.evidence import Evidence
from vitbench.records.job import Loadable, Mode, StoredModel
from vitbench.records.launch import Observation
from vitbench.records.manifest import ReferenceManifest
from vitbench.records.target import Target
from vitbench.records.user_file import FileFacts
from vitbench.records.words import Precision
from vitbench.worker.structure import flatten

NO_RANGES = Dynamic()


def reference_of(
    spec, folder, *, precision=Precision.FLOAT32, batch=1, dynamic=NO_RANGES, inputs=(), file=None, **model
):
    reference = Reference(replace(parse_model(spec), **model), "cpu", precision, batch, None, dynamic, inputs)
    folder = tempfile.mkdtemp(dir=folder)
    return StoredModel(reference, ReferenceMaker(reference, folder, file=file).make(), folder)


def launched(native, stored, function, budget=None, allow=()):
    """The evidence of one launch, before any more noise is measured."""
    sys.path.append(str(native.folder))
    import _vitbench_core

    folder, loadable = Path(tempfile.mkdtemp(dir=stored.folder)), Loadable(stored, "fx", "file")
    job = replace(core_job(loadable, Mode.CHECK), answers=str(folder / "lines"), kept_answers=str(folder))
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    _vitbench_core.launch(str(folder / "job.json"), lambda: function, flatten)
    seen = functools.reduce(with_line, map(json.loads, Path(job.answers).read_text().splitlines()), Observation())
    case = Case(stored.reference, Target("fx"), budget=budget)
    manifest = ReferenceManifest("", stored.facts.size, stored.facts)
    evidence = Evidence("", case, manifest, file_facts=FileFacts(), loadable=loadable, launches=(seen,))
    return with_checklist(evidence, allow=allow)


def judged(evidence):
    return judge(more_noise.measure_where_undecided(evidence, noise.measured), None)


def told(judgement):
    return " ".join(f"{finding.kind}: {finding.message} {finding.remedy}" for finding in judgement.findings)
