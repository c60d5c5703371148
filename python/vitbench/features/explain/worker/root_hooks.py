"""Finds out whether a file is wrong because it does not run the hooks on its model's root."""

import torch

from vitbench import models
from vitbench.core.parity.worker import noise
from vitbench.features.explain.jobs import Hooks, HooksJob
from vitbench.worker import loading, probes
from vitbench.worker.inside.single_probe import Question


def run(job: HooksJob) -> Hooks:
    """Returns the root's hooks if skipping them explains the file's wrong answers, and else an empty `Hooks`."""
    model = models.load(job.loadable.model)
    if not any(_hooks_of(module) for module in model.modules()):
        return Hooks()
    noise.complete(job.loadable.model)
    opened = loading.look_inside(job.loadable)
    questions = [Question(job.loadable.model, probe) for probe in probes.load(job.loadable.model.folder)]
    answers = [(question, question.try_asking(opened.call)) for question in questions]
    wrong = [(question, answer) for question, answer in answers if not question.agrees(answer)]
    if opened.root_hooks and opened.call_with_hooks is not None:
        hooked = [(question, answer, question.try_asking(opened.call_with_hooks)) for question, answer in wrong]
        if any(other and not question.agrees(answer, other) for question, answer, other in hooked):
            return Hooks(opened.root_hooks, True, all(question.agrees(other) for question, _, other in hooked))
    elif wrong and all(question.agrees(answer, question.try_asking(model.forward)) for question, answer in wrong):
        return Hooks(_hooks_of(model), only_fault=True)
    return Hooks()


def _hooks_of(module: torch.nn.Module) -> tuple[str, ...]:
    """Returns the names of a module's forward hooks and pre-hooks, except those that vitbench added."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    user_hooks = [hook for hook in hooks if not str(getattr(hook, "__module__", "")).startswith("vitbench.")]
    return tuple(getattr(hook, "__name__", type(hook).__name__) for hook in user_hooks)
