"""A model whose probes take long is not taken for one that hangs."""

from driving import MODELS
from vitbench.core.planning.specs import parse_model
from vitbench.core.reference import making as reference
from vitbench.records.case import Reference
from vitbench.records.job import ReferenceJob
from vitbench.records.words import Precision


def test_each_probe_renews_the_deadline(tmp_path, monkeypatch):
    renewals = []
    monkeypatch.setattr(reference, "renew_deadline", lambda: renewals.append(None))
    monkeypatch.setattr(reference.Dependencies, "__init__", lambda *_: None)  # Its audit hook would stay.
    monkeypatch.setattr(reference.Dependencies, "files", lambda *_: ())
    asked = Reference(parse_model(f"{MODELS}/tiny.py:vit"), "cpu", Precision.FLOAT32, 8, None)

    facts = reference.run(ReferenceJob(asked, str(tmp_path), threads=1)).facts

    assert len(renewals) >= len(facts.answers.probes) > 4
