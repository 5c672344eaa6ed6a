"""Runs one trial: opens the workload or script with the trial's settings, and trains it."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from trainprobe.caching.store import Cache
from trainprobe.commands.flags import WEIGHT_DECAY, named_flag
from trainprobe.commands.session import OpenScript, ScriptCache, open_script, with_script_details
from trainprobe.engine.randomness import seeded
from trainprobe.errors import OptionError
from trainprobe.loop.flags import Flag
from trainprobe.options import MAX_SEED
from trainprobe.options.tune import Tune
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.session import cost_of, open_context
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.findings import report_on_set_up
from trainprobe.tuning.command import NO_SEED
from trainprobe.tuning.space import (
    Settings,
    as_argument,
    as_typed,
    check_params,
    param_of,
    parse_space,
)
from trainprobe.tuning.training import by_metric, script_flags
from trainprobe.tuning.training.code import code_for
from trainprobe.tuning.training.start import DEFAULT_SETTINGS, find_start
from trainprobe.tuning.training.train import train
from trainprobe.tuning.trial import Start, Trial, TrialOutcome
from trainprobe.workloads import targets
from trainprobe.workloads.script import Script, as_script
from trainprobe.workloads.script_guard import refusing_scripts


@dataclass(kw_only=True)
class TrialJob:
    target: object
    options: Tune
    params: dict[str, Any]
    seed: int
    device: str
    cache: Cache | None
    emit: Callable[[events.AnyEvent], None]
    trial: Trial
    #: `None` for the study's first job, which works it out.
    start: Start | None
    #: Keeps a script's processes open between trials. The caller must close it.
    kept: ScriptCache | None = None
    _scripts: ScriptCache = field(default_factory=ScriptCache)
    _setup_events: list[events.Started | events.Finding] = field(default_factory=list)
    _work: events.Cost = field(default_factory=events.Cost)

    def run(self) -> TrialOutcome:
        began, script = time.perf_counter(), as_script(self.target)
        with closing(self._scripts):
            outcome = self._run_script(script) if script else self._run_factory()
        if outcome.start:
            started, *_ = (each for each in self._setup_events if isinstance(each, events.Started))
            outcome.start.setup = events.ProbeSetup(**dict(started))
            outcome.findings = [f for f in self._setup_events if isinstance(f, events.Finding)]
        outcome.work = self._work.model_copy(update={"seconds": time.perf_counter() - began})
        self.emit(events.Finished(cost=outcome.work))
        return outcome

    def start_by_metric(self) -> TrialOutcome:
        """Run the first job of a study that tunes a script by a logged metric."""
        script = as_script(self.target)
        assert script
        with open_script(script, {}, seed=self._seed, device=self.device) as opened:
            pass
        start = by_metric.find_start(self.options.space, opened)
        Reporter(self.emit).summary(f"The study will tune {', '.join(start.entries)}.")
        return TrialOutcome(
            state="complete", start=start, findings=[] if start.has_seeds else [NO_SEED]
        )

    def _run_factory(self) -> TrialOutcome:
        changes = {p: as_argument(v) for name, v in self._changes.items() if (p := param_of(name))}
        options = self.options
        if size := changes.pop("batch_size", None):  # the option keeps the run's example count
            options = options.model_copy(update={"batch_size": size})
        with seeded(self._seed), ExitStack() as stack:
            with refusing_scripts():
                factory = stack.enter_context(targets.load(self.target))
            given = {} if self.start else self._baseline_params(factory)
            where = {"device": self.device, "project": targets.project_of(self.target)}
            with self._open(
                factory, options, self.params | changes, self._on_event, where
            ) as context:
                if self.start is None:
                    start = find_start(options, context, given, (), DEFAULT_SETTINGS)
                    start.recipe = events.Recipe(settings=[], code=code_for({}, context))
                    return _start_outcome(start, context)
                outcome = train(self.trial, self.start, context)
                if self._writes_recipe:
                    code = code_for(self.trial.settings, context)
                    outcome.recipe = events.Recipe(settings=[], code=code)
                return outcome

    def _run_script(self, script: Script) -> TrialOutcome:
        if self.start is None:
            return self._find_script_start(script)
        flags = {name: Flag(**spelling) for name, spelling in self.start.flags.items()}
        edits = self.start.edits_for(self.trial)
        changed = script_flags.with_flags(
            script, flags, as_typed(self._changes, self.start.entries)
        )
        with self._open_script(script_flags.with_edits(changed, edits)) as (opened, context):
            outcome = train(self.trial, self.start, context)
        if self._writes_recipe and outcome.scores:
            (self.kept or self._scripts).close()
            rest = {
                k: v for k, v in self._changes.items() if k not in (*flags, *self.start.configs)
            }
            outcome.recipe, outcome.findings = script_flags.advise(
                opened, self._overrides() | rest, edits
            )
        return outcome

    def _find_script_start(self, script: Script) -> TrialOutcome:
        space = parse_space(self.options.space)
        with self._open_script(script) as (opened, context):
            script_flags.refuse_if_unlike_trials(opened)
            keys = script_flags.config_keys(space, opened)
            flags = script_flags.flags_for({n: space[n] for n in space if n not in keys}, opened)
            given = script_flags.baseline_values(flags, keys)
            # By default, tune only what flags can set, so that the answer needs no code edit.
            defaults = ["lr", *["weight_decay"] * bool(named_flag(opened.flags, WEIGHT_DECAY))]
            start = find_start(self.options, context, given, flags, defaults)
            outcome = _start_outcome(start, context)
        if self._overrides() or not all(flag.is_declared for flag in flags.values()):
            (self.kept or self._scripts).close()  # free its memory before it is started again
        script_flags.verify_flags(opened, flags, space)
        start.configs = keys
        start.flags = {name: asdict(flag) for name, flag in flags.items()}
        start.recipe, _ = script_flags.advise(opened, self._overrides())
        return outcome

    @contextmanager
    def _open_script(self, script: Script) -> Iterator[tuple[OpenScript, ProbeContext]]:
        scripts = self.kept or self._scripts
        with scripts.open(script, self.params, seed=self._seed, device=self.device) as opened:
            opened.refuse_if_adversarial(self.options)
            where = {
                "device": "auto",
                "project": script.project(),
                "command": opened.command_and_configs,
            }
            emit = with_script_details(opened, self._on_event)
            with self._open(opened.workload, self.options, {}, emit, where) as context:
                yield opened, context

    @contextmanager
    def _open(
        self,
        target: object,
        options: Tune,
        params: dict[str, Any],
        emit: Callable[[events.AnyEvent], None],
        where: dict[str, Any],
    ) -> Iterator[ProbeContext]:
        with open_context(
            target, options, params, seed=self._seed, cache=self.cache, emit=emit, **where
        ) as context:
            yield context
            report_on_set_up(context.trainer, context.schedule, context.out)
            self._work = cost_of(context.trainer.usage)

    def _on_event(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.Started | events.Finding) and not event.stage:
            self._setup_events.append(event)
        self.emit(event)

    def _baseline_params(self, factory: targets.Factory) -> Settings:
        space, parameters = parse_space(self.options.space), inspect.signature(factory).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        try:
            check_params(space, None if takes_any else parameters)
        except ValueError as error:
            raise OptionError(str(error)) from None
        values = {name: each.default for name, each in parameters.items()} | self.params
        baseline = {name: values[param] for name in space if (param := param_of(name)) in values}
        baseline.pop("batch_size", None)  # the loader's actual batch size is used instead
        return {
            name: value if type(value) in (int, float, str) else str(value)
            for name, value in baseline.items()
            if isinstance(value, int | float | str | None)
        }

    def _overrides(self) -> Settings:
        """Return the settings that the probe's options override, such as `--lr`."""
        return self.options.model_dump(include={"lr", "weight_decay"}, exclude_none=True)

    @property
    def _changes(self) -> Settings:
        """The settings to change. A baseline trial changes none."""
        return self.trial.settings if self.trial.role == "candidate" else {}

    @property
    def _seed(self) -> int:
        return (self.seed + self.trial.seed) % (MAX_SEED + 1)

    @property
    def _writes_recipe(self) -> bool:
        return self.trial.role == "candidate" and self.trial.seed == 1


def _start_outcome(start: Start, context: ProbeContext) -> TrialOutcome:
    context.out.summary(f"The study will tune {', '.join(start.entries)}.")
    spent = context.trainer.usage.work / context.example_count / context.run_examples
    return TrialOutcome(state="complete", spent=spent, start=start)
