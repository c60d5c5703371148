"""Measures the error that each layer of a lossy file adds itself."""

from vitbench import models
from vitbench.features.explain.jobs import Ranking, RankingJob
from vitbench.worker import loading, probes
from vitbench.worker.inside.graphs import added_errors
from vitbench.worker.inside.single_probe import Question
from vitbench.worker.structure import placed


def run(job: RankingJob) -> Ranking:
    model, opened = job.loadable.model, loading.look_inside(job.loadable)
    question = Question(model, probes.load(model.folder)[job.probe])
    assert opened.graph is not None
    eager = models.rebuild(model.reference, model.folder).module
    for_the_file = placed(question.inputs, "cpu", models.dtype_of(model.precision))
    return Ranking(tuple(added_errors(opened.graph(), eager, question.inputs, for_the_file)))
