"""The steps that every command which measures is made of. Each takes groups, and returns them with more evidence.

What has been judged so far picks what is launched next. The verdicts come afterwards, from the evidence alone.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from vitbench.core import more_noise
from vitbench.core.accuracy.step import validated
from vitbench.core.checks import verdicts
from vitbench.core.checks.checklist import with_checklist
from vitbench.core.checks.groups import is_right, shapes_to_time, so_far, speeds_of, unsettled
from vitbench.core.checks.rows import rows_of
from vitbench.core.checks.speed import speed_items
from vitbench.core.launching.launcher import Launcher
from vitbench.core.launching.options import MeasureOptions
from vitbench.core.load.step import put_under_load
from vitbench.core.parity.side_effects import side_effects
from vitbench.core.pipeline.hazards import probe_hazards
from vitbench.core.pipeline.mismatch_search import search_for_mismatch
from vitbench.core.results import files as results
from vitbench.core.speed.ratios import Speed
from vitbench.formats import FORMATS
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
_ROUNDS_FOR_ONE_AT_A_LARGEST_SHAPE = 3


@dataclass(frozen=True)
class Observer:
    launcher: Launcher
    options: MeasureOptions
    progress: Progress

    def listed(self, group: Group) -> Group:
        """Gives each case its list of checks, before anything is launched."""
        options = self.options
        for evidence in group.cases.values():
            evidence.answers.require_classes(evidence.case.labels)
        under_load = options.callers is not None or options.soak_seconds is not None
        return group.updated(
            *(
                with_checklist(
                    replace(case, is_served_as_checked=options.sets_the_runtime),
                    speed_limits=() if options.parity_only else speed_items(group, case),
                    under_load=under_load,
                    cuda_graphs=options.cuda_graphs,
                    allow=options.allow,
                    max_startup_seconds=options.max_startup_seconds,
                )
                for case in group.cases.values()
            )
        )

    def observe(self, groups: Sequence[Group]) -> list[Group]:
        groups = [self.listed(group) for group in groups]
        if self.options.parity_only:
            return self.check(groups)
        return self.finish(self._rounds_until_settled(self.run_one_time_checks(self._first_rounds(groups))))

    def check(self, groups: Sequence[Group]) -> list[Group]:
        """Runs every step except the timing."""

        def ran_out_of_memory(_: Group, evidence: Evidence) -> bool:
            return any(launch.failure and launch.failure.cause is Cause.MEMORY for launch in evidence.launches)

        groups = self._run_on_cases("Checking the answers", groups, lambda *_: True, self._checked)
        groups = self._run_on_cases(
            "Checking again, one at a time, what ran out of memory", groups, ran_out_of_memory, self._checked, at_once=1
        )
        return self.finish(self.run_one_time_checks(self._with_more_noise(groups)))

    def confirm(self, groups: Sequence[Group], suspected: Sequence[tuple[Comparison, ...]]) -> list[Group]:
        """Times each group's suspected slow cases in fresh rounds, each beside its baseline and its eager."""
        count = max(CONFIRMING_ROUNDS, self.options.rounds)
        if any(suspected):
            self.progress.phase("Timing again what looks slow", count * sum(map(bool, suspected)), labels_of(groups))
            self.launcher.renew()
        confirmed = []
        for group, suspects in zip(groups, suspected, strict=True):
            confirmed.append(
                self.after_rounds(group, _keys_to_launch(group, suspects), count, suspects) if suspects else group
            )
        return confirmed

    def result(self, groups: Sequence[Group], command: Command, slower: Mapping[str, Finding] | None = None) -> Result:
        rows = tuple(rows_of(groups, slower).values())
        environment = self.launcher.environment({row.device for row in rows}, self.options.cuda_graphs)
        return Result(RESULT_SCHEMA, results.now(), environment, rows, command, notes=_notes_on_reuse(groups))

    def _first_rounds(self, groups: Sequence[Group]) -> list[Group]:
        count = self.options.rounds
        steps = count * sum(bool(group.loadables()) for group in groups)
        self.progress.phase("Checking and timing, in rounds", steps, labels_of(groups))
        return [self.after_rounds(group, group.cases, count) if group.loadables() else group for group in groups]

    def _rounds_until_settled(self, screened: Sequence[Group]) -> list[Group]:
        """Adds rounds for the cases whose speed is unsettled, until none is left or `--patience` runs out."""
        groups = [replace(group, first_look=max(FIRST_LOOK, self.options.rounds)) for group in screened]
        for number in itertools.count():
            speeds = speeds_of(groups)
            pending = {
                index: comparisons
                for index, group in enumerate(groups)
                if (comparisons := self._worth_a_round(group, speeds))
            }
            if not pending:
                break
            if number == 0:
                self.launcher.renew()
            title = f"Round {self.options.rounds + number + 1}, where the speed is not settled"
            self.progress.phase(title, len(pending), labels_of(groups))
            for index, comparisons in pending.items():
                groups[index] = self.after_rounds(groups[index], _keys_to_launch(groups[index], comparisons), 1)
        return groups

    def _worth_a_round(self, group: Group, speeds: Mapping[Comparison, Speed]) -> list[Comparison]:
        """Returns the comparisons that get another round. Any that look slow outlast `--patience`, so none slips by."""
        extra_rounds, still_open = group.rounds[self.options.rounds :], unsettled(group, speeds)
        if sum(rnd.seconds for rnd in extra_rounds) < self.options.patience_seconds:
            return still_open
        looking_slow = [pair for pair in still_open if speeds[pair].log_ratio > pair.limit]
        return looking_slow if len(extra_rounds) < CONFIRMING_ROUNDS else []

    def after_rounds(
        self, group: Group, keys: Collection[str], count: int, confirms: tuple[Comparison, ...] | None = None
    ) -> Group:
        for _ in range(count):
            with self.progress.step(group.label):
                group = self._after_a_round(group, keys, confirms)
        return group

    def _after_a_round(self, group: Group, keys: Collection[str], confirms: tuple[Comparison, ...] | None) -> Group:
        """Runs one round and adds it to the group. The round is repeated if a CUDA graph capture failed in it."""
        alive = {key: loadable for key, loadable in group.loadables().items() if key in keys}
        compared = dict.fromkeys((pair.baseline, pair.key) for pair in group.comparisons)
        pairs = [pair for pair in compared if {*pair} <= alive.keys()]
        as_graphs = {key for key in alive if self._is_to_be_captured(group.cases[key])}
        # A round that a case joins late is a first round, in which every probe is checked.
        earlier = group.rounds if all(group.cases[key].launches for key in alive) else ()
        shapes = shapes_to_time(group, alive, self.options.rounds // _ROUNDS_FOR_ONE_AT_A_LARGEST_SHAPE, confirms)
        rnd = self.launcher.take_round(alive, pairs, as_graphs, earlier, shapes)
        for key, launch in (entry for together in rnd.groups for entry in together.items()):
            group = group.updated(_with_launch(group.cases[key], launch))
        if any(group.cases[key].not_captured for key in as_graphs):
            return self._after_a_round(group, keys, confirms)
        for evidence in filter(more_noise.is_wanted, group.cases.values()):
            group = group.updated(self._with_full_noise(evidence))
        return replace(group, rounds=(*group.rounds, replace(rnd, confirms=confirms)))

    def _is_to_be_captured(self, evidence: Evidence) -> bool:
        return self.options.cuda_graphs and evidence.case.reference.device != "cpu" and evidence.not_captured is None

    def _checked(self, evidence: Evidence, loadable: Loadable) -> Evidence:
        """Checks the case's answers in a fresh launch, and again without a CUDA graph if the capture failed."""
        evidence = replace(evidence, launches=())
        while not evidence.launches:
            launch = self.launcher.run(loadable, Mode.CHECK, cuda_graphs=self._is_to_be_captured(evidence))
            evidence = _with_launch(evidence, launch)
        return evidence

    def run_one_time_checks(self, groups: Sequence[Group]) -> list[Group]:
        """Runs the checks that a file needs once rather than in every round. It skips files that have had them."""
        groups = self._try_other_precisions(self._check_eager_in_full(groups))
        groups = [validated(self.launcher, self.progress, group) for group in groups]
        return self._with_more_noise(self._try_hazards(self._with_more_noise(groups)))

    def finish(self, groups: Sequence[Group]) -> list[Group]:
        """Looks for the cause of each wrong answer, and puts what is right under load."""
        return put_under_load(
            self.launcher, self.options, self.progress, self._time_cold_starts(self._search_for_causes(groups))
        )

    def _with_more_noise(self, groups: Sequence[Group]) -> list[Group]:
        """Measures more noise for undecided cases, one at a time, since the next may reuse what was measured."""
        title = "Measuring the rounding noise more closely"
        return self._run_on_cases(
            title,
            groups,
            lambda _, evidence: more_noise.is_wanted(evidence),
            lambda evidence, _: self._with_full_noise(evidence),
            at_once=1,
        )

    def _with_full_noise(self, evidence: Evidence) -> Evidence:
        return more_noise.measure_where_undecided(evidence, more_noise.noise_worker(self.launcher, evidence))

    def _check_eager_in_full(self, groups: Sequence[Group]) -> list[Group]:
        """Checks eager in full if a file has a side effect, since eager's brief launch may have missed the same one."""

        def is_wanted(group: Group, eager: Evidence) -> bool:
            is_brief = eager.loadable is not None and eager.loadable.made_its_reference
            return is_brief and any(
                side_effects(file.checks, eager.checks, file.answers) for file in group.cases.values()
            )

        def check_again(eager: Evidence, loadable: Loadable) -> Evidence:
            loadable = replace(loadable, model=replace(loadable.model, made_just_now=False))
            return replace(
                eager, loadable=loadable, launches=(*eager.launches, self.launcher.run(loadable, Mode.CHECK))
            )

        return self._run_on_cases("Looking for the same side effect in eager", groups, is_wanted, check_again)

    def _try_hazards(self, groups: Sequence[Group]) -> list[Group]:
        def is_wanted(group: Group, file: Evidence) -> bool:
            return bool(file.artifact) and not file.case.is_eager and not file.hazards and is_right(group, file.key)

        def try_case(evidence: Evidence, loadable: Loadable) -> Evidence:
            if evidence.untried_in_python:
                failure = self.launcher.run(loadable, Mode.LOAD, from_python=True).failure
                evidence = replace(evidence, python_load=failure)
            hazards, cut_short = probe_hazards(self.launcher, loadable)
            return replace(evidence, hazards=hazards, hazards_cut_short=cut_short)

        return self._run_on_cases("Trying inputs that it was not exported for", groups, is_wanted, try_case)

    def _time_cold_starts(self, groups: Sequence[Group]) -> list[Group]:
        """Loads each file that the runner timed as its users would: in Python, with nothing cached."""

        def is_wanted(group: Group, case: Evidence) -> bool:
            is_asked = not self.options.parity_only or case.max_startup_seconds is not None
            return is_asked and FORMATS[case.file_format].python_loader is not None and is_right(group, case.key)

        def start(evidence: Evidence, loadable: Loadable) -> Evidence:
            launch = self.launcher.run(loadable, Mode.LOAD, from_python=True, environment={})
            return replace(evidence, python_start=launch, python_load=evidence.python_load or launch.failure)

        return self._run_on_cases("Timing a cold start in Python", groups, is_wanted, start, at_once=1)

    def _try_other_precisions(self, groups: Sequence[Group]) -> list[Group]:
        def is_wanted(group: Group, case: Evidence) -> bool:
            is_listed = CheckItem(Topic.OTHER_PRECISION) in case.checklist
            return is_listed and case.elsewhere is None and case.key in group.loadables()

        def try_case(evidence: Evidence, loadable: Loadable) -> Evidence:
            return replace(evidence, elsewhere=self.launcher.ask(loadable, OtherPrecisionJob(loadable), OtherPrecision))

        return self._run_on_cases("Trying it as another machine would compute it", groups, is_wanted, try_case)

    def _search_for_causes(self, groups: Sequence[Group]) -> list[Group]:
        """Searches for the cause of the mismatch in each user's file that answers wrongly."""

        def is_wrong(group: Group, case: Evidence) -> bool:
            return bool(case.file_facts) and case.answers.origin is Origin.MODEL and so_far(group, case).answers_wrongly

        def search(evidence: Evidence, loadable: Loadable) -> Evidence:
            assert evidence.file_facts is not None
            return replace(evidence, likeness=search_for_mismatch(self.launcher, loadable, evidence.file_facts))

        return self._run_on_cases("Looking for the cause of a wrong answer", groups, is_wrong, search)

    def _run_on_cases(
        self,
        title: str,
        groups: Sequence[Group],
        wanted: Callable[[Group, Evidence], bool],
        step: Callable[[Evidence, Loadable], Evidence],
        at_once: int = _MOST_CHECKS_AT_ONCE,
    ) -> list[Group]:
        """Runs `step` in parallel on each case that can be launched and that `wanted` accepts."""

        def run_step(evidence: Evidence) -> Evidence:
            assert evidence.loadable is not None
            with self.progress.step(evidence.id):
                return step(evidence, evidence.loadable)

        selected = [case for group in groups for case in group.cases.values() if case.loadable and wanted(group, case)]
        if selected:
            self.progress.phase(title, len(selected), [case.id for case in selected])
        done = {case.key: case for case in in_parallel(run_step, selected, min(at_once, machine.default_jobs()))}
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


def _keys_to_launch(group: Group, comparisons: Sequence[Comparison]) -> set[str]:
    keys = {key for pair in comparisons for key in (pair.key, pair.baseline)}
    return keys | {eager.key for key in keys if (eager := group.eager_of(group.cases[key]))}


def _with_launch(evidence: Evidence, launch: Observation) -> Evidence:
    """Adds a launch to the evidence. If its graph capture failed, which can ruin a process, records only that."""
    if (failure := verdicts.capture_failure(evidence, launch)) is not None:
        return replace(evidence, not_captured=failure)
    return replace(evidence, launches=(*evidence.launches, launch))
