"""A study's first job: the user's own settings, the rate search, and what each length costs."""

from collections.abc import Collection
from dataclasses import replace

from trainprobe.engine.schedules import WARMUP_SHARE
from trainprobe.errors import OptionError
from trainprobe.measure.model_facts import decays_by_steps
from trainprobe.options.lr_search import LrSearch
from trainprobe.options.tune import Tune
from trainprobe.probes import lr_search
from trainprobe.probes.lr_model.facts import RunFacts, facts_of
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner
from trainprobe.tuning.space import BUILT_IN, Settings, as_spelled, parse_space
from trainprobe.tuning.training.train import spec_of_length
from trainprobe.tuning.trial import MOST_HALVINGS, Length, Start

DEFAULT_SETTINGS = ("lr", "weight_decay", "warmup")
_FEWEST_STEPS = 8
# The rate search gets this share of the budget, up to half a run.
_SHARE_FOR_SEARCH = 1 / 12
# The default space reaches this far past the search's band, or past the user's own rate.
_PAST_THE_BAND, _PAST_OWN = 4, 30


def find_start(
    options: Tune,
    context: ProbeContext,
    given: Settings,
    flags: Collection[str],
    defaults: Collection[str],
) -> Start:
    """`given` are the user's values of the factory's params or the script's `flags`, and
    `defaults` what may be tuned if there is no space."""
    own, space = _built_in_settings(context), parse_space(options.space)
    names = list(space) or [name for name in defaults if name in own]
    _check(context, [name for name in names if name in BUILT_IN and name not in flags], own)
    lr = band = reading = None
    if "lr" in names:
        budget = min(0.5, _SHARE_FOR_SEARCH * options.budget)
        search = LrSearch(budget=budget, checkpoint=options.checkpoint)
        result = lr_search.run(search, replace(context, out=context.out.within("rate")))
        lr, reading = result.verdict.lr, result.reading
        if result.verdict.lr_low and result.verdict.lr_high:
            band = result.verdict.lr_low, result.verdict.lr_high
    context.note_assumed_length()
    context.rewind()
    facts, runner = facts_of(context), LiveRunner(context)
    lengths = [
        Length(
            cost=runner.cost(spec_of_length(context, halvings)) / context.run_examples,
            rate_factor=_rate_factor(facts, reading, halvings),
        )
        for halvings in range(MOST_HALVINGS + 1)
        if not halvings or facts.steps / 2**halvings >= _FEWEST_STEPS
    ]
    basis = runner.evaluator(spec_of_length(context, 0).score_examples).basis
    if basis == "training loss":
        context.out.finding(
            "warning",
            "tuned_on_training_loss",
            "Trials are scored by their training loss, which a regulariser such as dropout or "
            "weight decay only raises. Give the workload validation data.",
        )
    trainer = context.trainer
    is_by_steps = on_ranks(decays_by_steps)(trainer.optimizers[0], trainer.rates.groups[0])
    known = {name: value for name, value in own.items() if name not in flags} | given
    return Start(
        entries=options.space or _default_space(names, facts, band, is_by_steps),
        own={name: as_spelled(known[name], space.get(name)) for name in names if name in known},
        metric=basis,
        lengths=lengths,
        run_examples=context.run_examples,
        lr=lr,
        band=band,
        is_decay_by_steps=is_by_steps,
    )


def _built_in_settings(context: ProbeContext) -> Settings:
    """Those that this workload has. A schedule of its own counts as having no warm-up."""
    rates, schedule = context.trainer.rates, context.schedule.name
    own: Settings = {"lr": rates.own, "schedule": schedule, "batch_size": context.batch_size}
    own["warmup"] = 0.0 if schedule == "custom" else WARMUP_SHARE
    own |= dict(zip(("beta1", "beta2"), rates.betas, strict=False))
    if rates.weight_decay is not None:
        own["weight_decay"] = rates.weight_decay
    if context.trainer.can.raw_gradients:
        own["clip"] = context.trainer.workload.clip
    return own


def _check(context: ProbeContext, names: list[str], own: Settings) -> None:
    optimizer = on_ranks(type)(context.trainer.optimizers[0]).__name__
    for name in names:
        if name == "clip" and name not in own:
            raise OptionError(
                "`clip` cannot be set where the code takes its own step. Tune the "
                "flag or the param that sets it, as in --max_grad_norm or params.clip."
            )
        if name not in own:
            raise OptionError(f"{optimizer} has no `{name}`. Take it out of the space.")


def _default_space(
    names: list[str], facts: RunFacts, band: tuple[float, float] | None, is_by_steps: bool
) -> tuple[str, ...]:
    own = facts.own_lr or 1e-3
    low, high = own / _PAST_OWN, own * _PAST_OWN
    if band:
        low, high = band[0] / _PAST_THE_BAND, band[1] * _PAST_THE_BAND
    # AdamW's decay is customary at 0.01 to 0.1, and a penalty in the gradient at 1e-5 to 1e-3.
    decays = "log:1e-3..1" if is_by_steps and facts.is_adaptive else "log:1e-6..1e-2"
    values = {"lr": f"log:{low:.3g}..{high:.3g}", "weight_decay": decays, "warmup": "0..0.2"}
    return tuple(f"{name}={values[name]}" for name in names)


def _rate_factor(facts: RunFacts, reading: Reading | None, halvings: int) -> float:
    if reading is None:
        return 1
    model = shipped_model()
    shorter = replace(facts, steps=facts.steps >> halvings, passes=facts.passes / 2**halvings)
    then, now = (Forecast.of(model, model.search, f, reading).location for f in (shorter, facts))
    return float(2 ** (then - now))
