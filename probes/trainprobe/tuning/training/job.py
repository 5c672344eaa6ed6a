"""One trial from start to end: open the workload or script with its settings, train, and close."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from trainprobe.caching.store import Cache
from trainprobe.commands.flags import WEIGHT_DECAY, named_flag
from trainprobe.commands.session import KeptOpen, OpenScript, open_script, relayed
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
from trainprobe.tuning.trial import Outcome, Start, Trial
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
    #: `None` for the trial that is to find it.
    start: Start | None
    #: For one who runs trial after trial, and closes it after the last.
    kept: KeptOpen | None = None
    _scripts: KeptOpen = field(default_factory=KeptOpen)
    _heard: list[events.Started | events.Finding] = field(default_factory=list)
    _work: events.Cost = field(default_factory=events.Cost)

    def run(self) -> Outcome:
        began, script = time.perf_counter(), as_script(self.target)
        with closing(self._scripts):
            outcome = self._of_script(script) if script else self._of_factory()
        if outcome.start:
            started, *_ = (each for each in self._heard if isinstance(each, events.Started))
            outcome.start.setup = events.Setup(**dict(started))
            outcome.findings = [f for f in self._heard if isinstance(f, events.Finding)]
        outcome.work = self._work.model_copy(update={"seconds": time.perf_counter() - began})
        self.emit(events.Finished(cost=outcome.work))
        return outcome

    def start_by_metric(self) -> Outcome:
        script = as_script(self.target)
        assert script
        with open_script(script, {}, seed=self._seed, device=self.device) as opened:
            pass
        start = by_metric.find_start(self.options.space, opened)
        Reporter(self.emit).summary(f"The study will tune {', '.join(start.entries)}.")
        return Outcome(state="complete", start=start, findings=[] if start.has_seeds else [NO_SEED])

    def _of_factory(self) -> Outcome:
        changes = {p: as_argument(v) for name, v in self._changes.items() if (p := param_of(name))}
        options = self.options
        if size := changes.pop("batch_size", None):  # as the option, it keeps the run's examples
            options = options.model_copy(update={"batch_size": size})
        with seeded(self._seed), ExitStack() as stack:
            with refusing_scripts():
                factory = stack.enter_context(targets.load(self.target))
            given = {} if self.start else self._own_params(factory)
            where = {"device": self.device, "project": targets.project_of(self.target)}
            with self._open(factory, options, self.params | changes, self._hear, where) as context:
                if self.start is None:
                    start = find_start(options, context, given, (), DEFAULT_SETTINGS)
                    start.recipe = events.Recipe(settings=[], code=code_for({}, context))
                    return _as_outcome(start, context)
                outcome = train(self.trial, self.start, context)
                if self._is_to_advise:
                    code = code_for(self.trial.settings, context)
                    outcome.recipe = events.Recipe(settings=[], code=code)
                return outcome

    def _of_script(self, script: Script) -> Outcome:
        if self.start is None:
            return self._start_of_script(script)
        flags = {name: Flag(**spelling) for name, spelling in self.start.flags.items()}
        edits = self.start.edits_for(self.trial)
        changed = script_flags.with_flags(
            script, flags, as_typed(self._changes, self.start.entries)
        )
        with self._open_script(script_flags.with_edits(changed, edits)) as (opened, context):
            outcome = train(self.trial, self.start, context)
        if self._is_to_advise and outcome.scores:
            (self.kept or self._scripts).close()
            rest = {
                k: v for k, v in self._changes.items() if k not in (*flags, *self.start.configs)
            }
            outcome.recipe, outcome.findings = script_flags.advise(
                opened, self._from_options() | rest, edits
            )
        return outcome

    def _start_of_script(self, script: Script) -> Outcome:
        space = parse_space(self.options.space)
        with self._open_script(script) as (opened, context):
            script_flags.refuse_if_unlike_trials(opened)
            keys = script_flags.config_keys(space, opened)
            flags = script_flags.flags_for({n: space[n] for n in space if n not in keys}, opened)
            given = script_flags.own_values(flags, keys)
            # The command should be right as it stands, so only what a flag can carry is tuned.
            defaults = ["lr", *["weight_decay"] * bool(named_flag(opened.flags, WEIGHT_DECAY))]
            start = find_start(self.options, context, given, flags, defaults)
            outcome = _as_outcome(start, context)
        if self._from_options() or not all(flag.is_declared for flag in flags.values()):
            (self.kept or self._scripts).close()  # to make room for the starts that prove them
        script_flags.prove(opened, flags, space)
        start.configs = keys
        start.flags = {name: asdict(flag) for name, flag in flags.items()}
        start.recipe, _ = script_flags.advise(opened, self._from_options())
        return outcome

    @contextmanager
    def _open_script(self, script: Script) -> Iterator[tuple[OpenScript, ProbeContext]]:
        scripts = self.kept or self._scripts
        with scripts.open(script, self.params, seed=self._seed, device=self.device) as opened:
            opened.refuse_if_adversarial(self.options)
            where = {"device": "auto", "project": script.project()}
            emit = relayed(opened, self._hear)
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

    def _hear(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.Started | events.Finding) and not event.stage:
            self._heard.append(event)
        self.emit(event)

    def _own_params(self, factory: targets.Factory) -> Settings:
        space, taken = parse_space(self.options.space), inspect.signature(factory).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
        try:
            check_params(space, None if takes_any else taken)
        except ValueError as error:
            raise OptionError(str(error)) from None
        values = {name: each.default for name, each in taken.items()} | self.params
        own = {name: values[param] for name in space if (param := param_of(name)) in values}
        own.pop("batch_size", None)  # the workload knows that better
        return {
            name: value if type(value) in (int, float, str) else str(value)
            for name, value in own.items()
            if isinstance(value, int | float | str | None)
        }

    def _from_options(self) -> Settings:
        return self.options.model_dump(include={"lr", "weight_decay"}, exclude_none=True)

    @property
    def _changes(self) -> Settings:
        """The user's own settings are in place already."""
        return self.trial.settings if self.trial.role == "candidate" else {}

    @property
    def _seed(self) -> int:
        return (self.seed + self.trial.seed) % (MAX_SEED + 1)

    @property
    def _is_to_advise(self) -> bool:
        return self.trial.role == "candidate" and self.trial.seed == 1


def _as_outcome(start: Start, context: ProbeContext) -> Outcome:
    context.out.summary(f"The study will tune {', '.join(start.entries)}.")
    spent = context.trainer.usage.work / context.example_count / context.run_examples
    return Outcome(state="complete", spent=spent, start=start)
