"""Measures the error that each layer of a lossy file adds itself."""

from vitbench.records.inside import Ranking, RankingJob
from vitbench.worker import loading, models, probes
from vitbench.worker.inside.errors import Question
from vitbench.worker.inside.graphs import added_errors
from vitbench.worker.structure import placed


def run(job: RankingJob) -> Ranking:
    model, opened = job.loadable.model, loading.look_inside(job.loadable)
    question = Question(model, probes.load(model.folder)[job.probe])
    assert opened.graph is not None
    eager = models.rebuild(model.reference, model.folder).module
    for_the_file = placed(question.inputs, "cpu", models.dtype_of(model.precision))
    return Ranking(tuple(added_errors(opened.graph(), eager, question.inputs, for_the_file)))
