"""The steps that every command which measures is made of. Each takes groups, and returns them with more evidence.

What has been judged so far picks what is launched next. The verdicts come afterwards, from the evidence alone.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.core import more_noise
from vitbench.core.accuracy.step import validated
from vitbench.core.checks import verdicts
from vitbench.core.checks.checklist import with_checklist
from vitbench.core.checks.groups import is_right, so_far, speeds_of, unsettled
from vitbench.core.checks.rows import rows_of
from vitbench.core.launching.launcher import Launcher
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.load.step import put_under_load
from vitbench.core.parity.side_effects import side_effects
from vitbench.core.pipeline.hazards import probe_hazards
from vitbench.core.pipeline.mismatch_search import likeness_of
from vitbench.core.results import files as results
from vitbench.core.speed.ratios import Speed
from vitbench.records.answers import Origin
from vitbench.records.checklist import CheckItem, Topic
from vitbench.records.errors import Cause
from vitbench.records.evidence import FIRST_LOOK, Evidence, Group
from vitbench.records.finding import Finding
from vitbench.records.job import Loadable, Mode
from vitbench.records.launch import Comparison, Observation
from vitbench.records.limits import CONFIRMING_ROUNDS
from vitbench.records.other_precision import OtherPrecision, OtherPrecisionJob
from vitbench.records.result import RESULT_SCHEMA, Command, Result
from vitbench.system import machine
from vitbench.system.parallel import in_parallel
from vitbench.system.progress import Progress

_MOST_CHECKS_AT_ONCE = 4


@dataclass(frozen=True)
class Observer:
    launcher: Launcher
    options: MeasureOptions
    progress: Progress

    def listed(self, group: Group) -> Group:
        """Gives each case its list of checks, before anything is launched."""
        options = self.options
        under_load = options.callers is not None or options.soak_seconds is not None
        listing = functools.partial(
            with_checklist,
            timed=not options.parity_only,
            under_load=under_load,
            cuda_graphs=options.cuda_graphs,
            allow=options.allow,
        )
        cases = (replace(case, is_served_as_checked=options.sets_the_runtime) for case in group.cases.values())
        return group.updated(*map(listing, cases))

    def observe(self, groups: Sequence[Group]) -> list[Group]:
        groups = [self.listed(group) for group in groups]
        if self.options.parity_only:
            return self.check(groups)
        return self.finish(self._settle(self.ask_once(self._screen(groups))))

    def check(self, groups: Sequence[Group]) -> list[Group]:
        """All but the timing."""

        def is_starved(_: Group, evidence: Evidence) -> bool:
            return any(launch.failure and launch.failure.cause is Cause.MEMORY for launch in evidence.launches)

        groups = self._each("Checking the answers", groups, lambda *_: True, self._checked)
        groups = self._each(
            "Checking again, one at a time, what ran out of memory", groups, is_starved, self._checked, at_once=1
        )
        return self.finish(self.ask_once(self._with_more_noise(groups)))

    def confirm(self, groups: Sequence[Group], suspected: Sequence[tuple[Comparison, ...]]) -> list[Group]:
        """Fresh rounds for each group's suspects, each beside what it is held against and its eager."""
        count = max(CONFIRMING_ROUNDS, self.options.rounds)
        if any(suspected):
            self.progress.phase("Timing again what looks slow", count * sum(map(bool, suspected)), labels_of(groups))
            self.launcher.renew()
        confirmed = []
        for group, own in zip(groups, suspected, strict=True):
            confirmed.append(self.after_rounds(group, _keys_for(group, own), count, own) if own else group)
        return confirmed

    def result(self, groups: Sequence[Group], command: Command, slower: Mapping[str, Finding] | None = None) -> Result:
        rows = tuple(rows_of(groups, slower).values())
        environment = self.launcher.environment({row.device for row in rows}, self.options.cuda_graphs)
        return Result(RESULT_SCHEMA, results.now(), environment, rows, command, notes=_notes_on_reuse(groups))

    def _screen(self, groups: Sequence[Group]) -> list[Group]:
        count = self.options.rounds
        steps = count * sum(bool(group.loadables()) for group in groups)
        self.progress.phase("Checking and timing, in rounds", steps, labels_of(groups))
        return [self.after_rounds(each, each.cases, count) if each.loadables() else each for each in groups]

    def _settle(self, screened: Sequence[Group]) -> list[Group]:
        """One more round for the cases whose speed is still open, and so on until none is, or patience ends."""
        groups = [replace(group, first_look=max(FIRST_LOOK, self.options.rounds)) for group in screened]
        for number in itertools.count():
            speeds = speeds_of(groups)
            todo = {index: own for index, group in enumerate(groups) if (own := self._worth_a_round(group, speeds))}
            if not todo:
                break
            if number == 0:
                self.launcher.renew()
            title = f"Round {self.options.rounds + number + 1}, where the speed is not settled"
            self.progress.phase(title, len(todo), labels_of(groups))
            for index, own in todo.items():
                groups[index] = self.after_rounds(groups[index], _keys_for(groups[index], own), 1)
        return groups

    def _worth_a_round(self, group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
        """A case that looks slow gets its rounds whatever the patience, so that none passes for want of time."""
        further, still_open = group.rounds[self.options.rounds :], unsettled(group, speeds)
        if sum(taken.seconds for taken in further) < self.options.patience_seconds:
            return still_open
        looking_slow = [each for each in still_open if speeds[each].log_ratio > each.limit]
        return looking_slow if len(further) < CONFIRMING_ROUNDS else []

    def after_rounds(
        self, group: Group, keys: Collection[str], count: int, confirms: tuple[Comparison, ...] | None = None
    ) -> Group:
        for _ in range(count):
            with self.progress.step(group.label):
                group = self._after_a_round(group, keys, confirms)
        return group

    def _after_a_round(self, group: Group, keys: Collection[str], confirms: tuple[Comparison, ...] | None) -> Group:
        """One in which a capture failed is taken again."""
        alive = {key: loadable for key, loadable in group.loadables().items() if key in keys}
        pairs = [(each.baseline, each.key) for each in group.comparisons if {each.key, each.baseline} <= alive.keys()]
        as_graphs = {key for key in alive if self._is_to_be_captured(group.cases[key])}
        # A round that a case joins late is a first round, in which every probe is checked.
        earlier = group.rounds if all(group.cases[key].launches for key in alive) else ()
        taken = self.launcher.take_round(alive, pairs, as_graphs, earlier)
        for key, launch in (each for together in taken.groups for each in together.items()):
            group = group.updated(_with_launch(group.cases[key], launch))
        if any(group.cases[key].not_captured for key in as_graphs):
            return self._after_a_round(group, keys, confirms)
        for evidence in filter(more_noise.is_wanted, group.cases.values()):
            group = group.updated(more_noise.decided(evidence, more_noise.asking(self.launcher, evidence)))
        return replace(group, rounds=(*group.rounds, replace(taken, confirms=confirms)))

    def _is_to_be_captured(self, evidence: Evidence) -> bool:
        return self.options.cuda_graphs and evidence.case.reference.device != "cpu" and evidence.not_captured is None

    def _checked(self, evidence: Evidence, loadable: Loadable) -> Evidence:
        evidence = replace(evidence, launches=())
        while not evidence.launches:
            launch = self.launcher.run(loadable, Mode.CHECK, cuda_graphs=self._is_to_be_captured(evidence))
            evidence = _with_launch(evidence, launch)
        return evidence

    def ask_once(self, groups: Sequence[Group]) -> list[Group]:
        """What is asked of a file once, and not in every round. A file that has been asked is passed over."""
        groups = self._try_other_precisions(self._check_eager_in_full(groups))
        groups = [validated(self.launcher, self.progress, group) for group in groups]
        return self._with_more_noise(self._try_hazards(self._with_more_noise(groups)))

    def finish(self, groups: Sequence[Group]) -> list[Group]:
        """Looks for the cause of each wrong answer, and puts what is right under load."""
        return put_under_load(self.launcher, self.options, self.progress, self._look_again(groups))

    def _with_more_noise(self, groups: Sequence[Group]) -> list[Group]:
        """One case at a time, for the next may find the noise that it needs already there."""

        def decided(evidence: Evidence, _: Loadable) -> Evidence:
            return more_noise.decided(evidence, more_noise.asking(self.launcher, evidence))

        title = "Measuring more noise, where an answer has not passed yet"
        return self._each(title, groups, lambda _, evidence: more_noise.is_wanted(evidence), decided, at_once=1)

    def _check_eager_in_full(self, groups: Sequence[Group]) -> list[Group]:
        """A file's side effect is a fault only if eager has none, and eager's brief launch may have missed its own."""

        def is_wanted(group: Group, eager: Evidence) -> bool:
            is_brief = eager.loadable is not None and eager.loadable.made_its_reference
            return is_brief and any(
                side_effects(file.checks, eager.checks, file.answers) for file in group.cases.values()
            )

        def checked(eager: Evidence, loadable: Loadable) -> Evidence:
            loadable = replace(loadable, model=replace(loadable.model, made_just_now=False))
            return replace(
                eager, loadable=loadable, launches=(*eager.launches, self.launcher.run(loadable, Mode.CHECK))
            )

        return self._each("Looking for the same side effect in eager", groups, is_wanted, checked)

    def _try_hazards(self, groups: Sequence[Group]) -> list[Group]:
        def is_wanted(group: Group, each: Evidence) -> bool:
            return bool(each.artifact) and not each.case.is_eager and not each.hazards and is_right(group, each.key)

        def tried(evidence: Evidence, loadable: Loadable) -> Evidence:
            if evidence.untried_in_python:
                failure = self.launcher.run(loadable, Mode.LOAD, from_python=True).failure
                evidence = replace(evidence, python_load=failure)
            hazards, cut_short = probe_hazards(self.launcher, loadable)
            return replace(evidence, hazards=hazards, hazards_cut_short=cut_short)

        return self._each("Trying inputs that it was not exported for", groups, is_wanted, tried)

    def _try_other_precisions(self, groups: Sequence[Group]) -> list[Group]:
        def is_wanted(group: Group, each: Evidence) -> bool:
            is_listed = CheckItem(Topic.OTHER_PRECISION) in each.checklist
            return is_listed and each.elsewhere is None and each.key in group.loadables()

        def tried(evidence: Evidence, loadable: Loadable) -> Evidence:
            return replace(evidence, elsewhere=self.launcher.ask(loadable, OtherPrecisionJob(loadable), OtherPrecision))

        return self._each("Trying it as another machine would compute it", groups, is_wanted, tried)

    def _look_again(self, groups: Sequence[Group]) -> list[Group]:
        """At users' files that answer wrongly."""

        def is_wrong(group: Group, each: Evidence) -> bool:
            return bool(each.file_facts) and each.answers.origin is Origin.MODEL and so_far(group, each).answers_wrongly

        def compared(evidence: Evidence, loadable: Loadable) -> Evidence:
            assert evidence.file_facts is not None
            return replace(evidence, likeness=likeness_of(self.launcher, loadable, evidence.file_facts))

        return self._each("Looking for the cause of a wrong answer", groups, is_wrong, compared)

    def _each(
        self,
        title: str,
        groups: Sequence[Group],
        wanted: Callable[[Group, Evidence], bool],
        step: Callable[[Evidence, Loadable], Evidence],
        at_once: int = _MOST_CHECKS_AT_ONCE,
    ) -> list[Group]:
        """Takes the step side by side, with each case that can be launched and is wanted."""

        def shown(evidence: Evidence) -> Evidence:
            assert evidence.loadable is not None
            with self.progress.step(evidence.id):
                return step(evidence, evidence.loadable)

        todo = [each for group in groups for each in group.cases.values() if each.loadable and wanted(group, each)]
        if todo:
            self.progress.phase(title, len(todo), [each.id for each in todo])
        done = {each.key: each for each in in_parallel(shown, todo, min(at_once, machine.default_jobs()))}
        return [group.updated(*(done[key] for key in group.cases if key in done)) for group in groups]


def labels_of(groups: Sequence[Group]) -> list[str]:
    return [group.label for group in groups]


def _notes_on_reuse(groups: Sequence[Group]) -> tuple[str, ...]:
    models = {
        case.loadable.model.folder: case.loadable.model.facts
        for group in groups
        for case in group.cases.values()
        if case.loadable
    }
    if not (reused := sum(facts.reused_probes for facts in models.values())):
        return ()
    probes = sum(len(facts.answers.probes) for facts in models.values())
    return (f"The reference was reused: the truth on {reused} of {probes} probes came from the cache.",)


def _keys_for(group: Group, comparisons: Sequence[Comparison]) -> set[str]:
    keys = {key for each in comparisons for key in (each.key, each.baseline)}
    return keys | {eager.key for key in keys if (eager := group.eager_of(group.cases[key]))}


def _with_launch(evidence: Evidence, launch: Observation) -> Evidence:
    """A capture that fails can ruin a process. So that launch does not count, and the next goes without one."""
    if (failure := verdicts.capture_failure(evidence, launch)) is not None:
        return replace(evidence, not_captured=failure)
    return replace(evidence, launches=(*evidence.launches, launch))
