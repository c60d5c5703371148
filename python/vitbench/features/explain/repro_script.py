"""Renders a script that repeats one case with torch alone. Whatever came from a user goes in as a Python literal."""

import ast
from dataclasses import replace

from vitbench.core.presenting.excerpt import excerpt
from vitbench.core.presenting.image_names import without_image_names
from vitbench.core.presenting.templating import template
from vitbench.features.explain.records import Repro
from vitbench.formats import CUSTOM, FORMATS
from vitbench.formats.standalone import source_of
from vitbench.records import secrets
from vitbench.records.answers import Varies
from vitbench.records.case import Source
from vitbench.records.words import Weights

_CHECK_HELPERS = (
    "vitbench.worker.compat.set_tf32",
    "vitbench.worker.expected.first_fault",
    "vitbench.worker.drawing.with_images",
    "vitbench.worker.drawing.with_changed_images",
    "vitbench.worker.noise.NoiseMeter",
    "vitbench.worker.noise.Rounding",
)
_SOURCE_HELPERS = {
    Source.TIMM: ["vitbench.models.from_timm.timm_model"],
    Source.TORCHVISION: ["vitbench.models.from_torchvision.torchvision_model"],
    Source.HF: ["vitbench.models.from_hf.hf_model", "vitbench.records.case.Argument"],
    Source.VIT_PYTORCH: ["vitbench.models.from_vit_pytorch.vit_pytorch_model"],
}
_PROBE_HELPERS = {
    Varies.PLAIN: ["vitbench.worker.drawing.PLAIN_IMAGES"],
    Varies.ARGUMENT: ["vitbench.core.reference.probes.other_values.single_and_paired_variants"],
}


def render(repro: Repro) -> str:
    """Returns the script's text, with the source of the vitbench helpers that it needs copied in."""
    if (runtime := repro.calling.runtime) is not None:
        repro = replace(repro, calling=replace(repro.calling, runtime=(*runtime[:2], excerpt(runtime[2], runtime[1]))))
    reference, case, weights = repro.reference, repro.explanation.case, repro.facts.weights
    stored_weights = weights is Weights.FILE or (
        weights is Weights.SEEDED and (repro.file or reference.model.submodule)
    )
    worker = f"vitbench.formats.{repro.format}.worker"
    needed = ["vitbench.worker.structure.flatten", "vitbench.records.user_file.Calling"]
    needed += [f"{worker}.load"] if repro.format != CUSTOM else []
    if repro.file is None and repro.exporter is None:
        needed += ["vitbench.worker.exportable.Exportable", f"{worker}.by_{repro.route}"]
    needed += ["vitbench.models.seeded.seed_weights"] if weights is Weights.SEEDED and not stored_weights else []
    needed += ["vitbench.models.parts.keep_outputs"] if reference.model.outputs else []
    probe = repro.facts.answers.probes[repro.probe]
    needed += _CHECK_HELPERS
    needed += ["vitbench.core.reference.answers.estimated_noise.NoiseEstimate"] if repro.facts.stateful else []
    needed += _PROBE_HELPERS.get(probe.varies, [])
    needed += ["vitbench.models.parts.capture_submodule_inputs"] if reference.model.submodule else []
    needed += _SOURCE_HELPERS.get(reference.model.source, [])
    findings = without_image_names(case, reference, repro.facts.answers).findings
    return template("vitbench.features.explain", "repro.py.jinja").render(
        **vars(repro),
        environment={
            name: value
            for format in FORMATS.values()
            if repro.format in (format.name, CUSTOM)
            for name, value in format.environment.items()
        },
        borrowed=source_of(*needed),
        stored_weights=stored_weights,
        file_name=next((route.file for route in FORMATS[repro.format].routes if route.name == repro.route), None),
        has_loader=repro.format != CUSTOM,
        case=case,
        model=reference.model,
        kwargs=secrets.as_source({key: ast.literal_eval(value) for key, value in reference.model.kwargs}),
        shape=probe.shape,
        varies=str(probe.varies),
        messages=[finding.message.splitlines()[0] for finding in findings][:1],
    )
