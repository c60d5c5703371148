"""A launcher that starts no process, for the tests of the commands' steps."""

from dataclasses import dataclass, field, replace

from vitbench.core.launching.options import MeasureOptions
from vitbench.core.pipeline.observing import Observer
from vitbench.core.planning.specs import parse_model
from vitbench.records.answers import Answers, Due, OutputInfo, ProbeInfo, Varies
from vitbench.records.case import Case, Reference
from vitbench.records.errors import Cause, Failure
from vitbench.records.evidence import Evidence
from vitbench.records.job import Loadable, Mode, StoredModel
from vitbench.records.launch import Check, Distance, ImageDistance, Observation, Output, Round, Stage
from vitbench.records.manifest import ModelFacts, ReferenceManifest
from vitbench.records.result import Environment
from vitbench.records.serving import Served, Stretch
from vitbench.records.sketch import Sketch, Sums
from vitbench.records.target import Target
from vitbench.records.words import Precision, Weights
from vitbench.system.progress import Silent

NOISE = 2e-6
PROBE = ProbeInfo("8x8", Varies.DRAWN, True, (1, (8, 8)), 1, (Due("float32", (1, 10), 10, 1e-5),))
ANSWERS = Answers(
    outputs=(OutputInfo("", True, response=1e5),),
    probes=(PROBE,),
    hazards=(replace(PROBE, label="channels_last", varies=Varies.OUTSIDE),),
)
FACTS = ModelFacts(
    size=(8, 8),
    sketch=Sketch(Sums(1, 1.0, (1.0,)), Sums(1, 1.0, (1.0,)), (), promise=(), weight_files=()),
    size_range=None,
    size_step=1,
    weights=Weights.OWN,
    images=1,
    as_tuples=None,
    copy_error=0,
    stateful=False,
    float64_problem=None,
    model_files=(),
    model_class=("tiny", "ViT"),
    arguments=1,
    answers=ANSWERS,
)


def answer(error, cosine=1.0, size=1.0, agreement=1.0):
    image = ImageDistance(error, size, 1.0, cosine, agreement)
    return (Output("float32", (1, 10), Distance(error / NOISE, error / NOISE, 0, error, images=(image,))),)


def ready(*formats, device="cpu", batch=1):
    """The cases of one reference, with eager first. Each one's id is its format, and its batch unless that is 1."""
    reference = Reference(parse_model("timm:vit"), device, Precision.FLOAT32, batch, None)
    facts, suffix = replace(FACTS, images=batch), f"/b{batch}" * (batch > 1)
    model, manifest = StoredModel(reference, facts, ""), ReferenceManifest("", (8, 8), facts)
    return [
        Evidence(
            name + suffix, Case(reference, Target(name)), manifest, artifact=file, loadable=Loadable(model, name, file)
        )
        for name, file in [("eager", None), *((format, "model.pt") for format in formats)]
    ]


@dataclass
class FakeLauncher:
    calls_us: dict = field(default_factory=dict)
    """By format, or by format and batch: a number, or a function of the round's number. The default is 1000."""
    late_share: dict = field(default_factory=dict)
    errors: dict = field(default_factory=dict)
    observed: dict = field(default_factory=dict)
    """By key: further fields of its launches."""
    at_largest: dict = field(default_factory=dict)
    startup_us: float = 1e5
    round_seconds: float = 5
    uncapturable: tuple = ()
    starved_once: list = field(default_factory=list)
    log: list = field(default_factory=list)

    def observer(self, **options):
        return Observer(self, MeasureOptions(**options), Silent())

    def run(self, loadable, mode, cuda_graphs=False, **_):
        self.log.append((str(mode), loadable.format))
        if mode is Mode.HAZARDS:
            return Observation(Stage.HAZARDS, checks=(Check(Stage.HAZARDS, 0, answer(1e-7)),))
        return self._seen(loadable, cuda_graphs)

    def take_round(self, loadables, pairs, as_graphs, earlier, shapes):
        self.log.append(("round", " ".join(loadables)))
        launches = {}
        for key, loadable in loadables.items():
            turns = ((self._call_us(loadable, len(earlier)),) * 2,) * 12
            launch = replace(self._seen(loadable, key in as_graphs), turns=turns, **self.observed.get(key, {}))
            at_largest = {
                shape.label: self.at_largest.get(key, Observation(turns=((9000,),))) for shape in shapes.get(key, ())
            }
            launches[key] = replace(launch, at_shapes=at_largest)
        return Round((launches,), seconds=self.round_seconds)

    def ask(self, loadable, job, answer, **_):
        return answer()

    def serve(self, loadable, load):
        """`late_share` of the calls take ten times as long."""
        self.log.append(("serve", f"{loadable.format} b{loadable.reference.batch}"))
        call_us, calls = self._call_us(loadable, 0), load.least_calls
        late = round(calls * self.late_share.get((loadable.format, loadable.reference.batch), 0))
        latencies = {call_us: calls - late, 10 * call_us: late}
        return Served(1, calls, stretches=(Stretch(calls, 1e6 * self.round_seconds),), latencies=latencies)

    def _call_us(self, loadable, number):
        call_us = self.calls_us.get(
            (loadable.format, loadable.reference.batch), self.calls_us.get(loadable.format, 1000)
        )
        return call_us(number) if callable(call_us) else call_us

    def renew(self):
        self.log.append(("renew", ""))

    def environment(self, devices, cuda_graphs, release=0):
        return Environment(torch="2.14.1", device_name="fake")

    def _seen(self, loadable, as_graph):
        format, probes = loadable.format, len(loadable.model.facts.answers.probes)
        if format in self.starved_once:
            self.starved_once.remove(format)
            return Observation(Stage.LOAD, failure=Failure(Cause.MEMORY, "out of memory"))
        if as_graph and format in self.uncapturable:
            return Observation(Stage.CAPTURE, failure=Failure(Cause.RAISED, "it waits for the GPU"))
        checks = (Check(Stage.FIRST_CALLS, probe, answer(self.errors.get(format, 1e-7))) for probe in range(probes))
        return Observation(Stage.LATER_CALLS, checks=tuple(checks), startup_us=self.startup_us)
