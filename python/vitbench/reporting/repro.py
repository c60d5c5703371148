"""A script that repeats one case with torch alone. Whatever came from a user goes in as a Python literal."""

import ast
from dataclasses import replace

from vitbench.formats import CUSTOM, FORMATS
from vitbench.formats.standalone import source_of
from vitbench.records import secrets
from vitbench.records.answers import Varies
from vitbench.records.case import Source
from vitbench.records.explanation import Repro
from vitbench.records.words import Weights
from vitbench.reporting.excerpt import excerpt
from vitbench.reporting.image_names import without_image_names
from vitbench.reporting.templating import template

_OF_THE_STANDARD = (
    "compat.set_tf32",
    "drawing.with_images",
    "drawing.with_changed_images",
    "expected.first_fault",
    "noise.NoiseMeter",
    "noise.Rounding",
)
_OF_A_SOURCE = {
    Source.TIMM: ["vitbench.worker.models.from_timm.timm_model"],
    Source.TORCHVISION: ["vitbench.worker.models.from_torchvision.torchvision_model"],
    Source.HF: ["vitbench.worker.models.from_hf.hf_model", "vitbench.records.case.Argument"],
    Source.VIT_PYTORCH: ["vitbench.worker.models.from_vit_pytorch.vit_pytorch_model"],
}
_OF_A_PROBE = {
    Varies.PLAIN: ["vitbench.worker.drawing.PLAIN_IMAGES"],
    Varies.ARGUMENT: ["vitbench.worker.other_values.with_each_and_all_other_values"],
}


def render(repro: Repro) -> str:
    if (own := repro.calling.runtime) is not None:
        repro = replace(repro, calling=replace(repro.calling, runtime=(*own[:2], excerpt(own[2], own[1]))))
    reference, case, weights = repro.reference, repro.explanation.case, repro.facts.weights
    stored_weights = weights is Weights.FILE or (
        weights is Weights.SEEDED and (repro.file or reference.model.submodule)
    )
    worker = f"vitbench.formats.{repro.format}.worker"
    needed = ["vitbench.worker.structure.flatten", "vitbench.records.user_file.Calling"]
    needed += [f"{worker}.load"] if repro.format != CUSTOM else []
    if repro.file is None and repro.exporter is None:
        needed += ["vitbench.worker.exportable.Exportable", f"{worker}.by_{repro.route}"]
    needed += ["vitbench.worker.models.seeded.seed_weights"] if weights is Weights.SEEDED and not stored_weights else []
    needed += ["vitbench.worker.models.parts.keep_outputs"] if reference.model.outputs else []
    probe = repro.facts.answers.probes[repro.probe]
    needed += [f"vitbench.worker.{name}" for name in _OF_THE_STANDARD]
    needed += ["vitbench.worker.estimated_noise.NoiseEstimate"] if repro.facts.stateful else []
    needed += _OF_A_PROBE.get(probe.varies, [])
    needed += ["vitbench.worker.models.parts.handed_to"] if reference.model.submodule else []
    needed += _OF_A_SOURCE.get(reference.model.source, [])
    told = without_image_names(case, reference, repro.facts.answers).findings
    return template("repro.py.jinja").render(
        **vars(repro),
        environment={
            name: value
            for each in FORMATS.values()
            if repro.format in (each.name, CUSTOM)
            for name, value in each.environment.items()
        },
        borrowed=source_of(*needed),
        stored_weights=stored_weights,
        file_name=next((each.file for each in FORMATS[repro.format].routes if each.name == repro.route), None),
        has_loader=repro.format != CUSTOM,
        case=case,
        model=reference.model,
        kwargs=secrets.as_source({key: ast.literal_eval(value) for key, value in reference.model.kwargs}),
        shape=probe.shape,
        varies=str(probe.varies),
        said=[finding.message.splitlines()[0] for finding in told][:1],
    )
