"""Asks a file's format what it gives where its runtime computes in another precision."""

from vitbench import models
from vitbench.formats import FORMATS
from vitbench.records.answers import Varies
from vitbench.records.other_precision import OtherPrecision, OtherPrecisionJob
from vitbench.worker import loading, probes
from vitbench.worker.structure import placed

_MOST_PROBES_FOR_A_LOSS = 32


def run(job: OtherPrecisionJob) -> OtherPrecision:
    loadable, dtype = job.loadable, models.dtype_of(job.loadable.model.precision)
    contents = loading.contents_of(loadable.format)
    chosen = probes.load(loadable.model.folder)
    if not FORMATS[loadable.format].may_hide_an_overflow:
        # A loss is judged as a budget is: on the user's images, if there are any.
        usual = [probe for probe in chosen if probe.varies in (Varies.DRAWN, Varies.SHAPE)]
        chosen = ([probe for probe in chosen if probe.varies is Varies.USERS] or usual)[:_MOST_PROBES_FOR_A_LOSS]
    inputs = (placed(probe.inputs, "cpu", dtype) for probe in chosen)
    result: OtherPrecision = contents.elsewhere(loadable.file, loadable.calling, inputs)
    return result
