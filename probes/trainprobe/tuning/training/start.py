"""A study's first job: read the baseline, search for the learning rate, and cost each rung."""

import re
from collections.abc import Collection
from dataclasses import replace

from trainprobe.engine.schedules import WARMUP_SHARE
from trainprobe.errors import OptionError
from trainprobe.measure.model_facts import has_effective_weight_decay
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
from trainprobe.tuning.trial import MAX_RUNG, Length, Start

DEFAULT_SETTINGS = ("lr", "weight_decay", "warmup")
_MIN_STEPS = 8
_LABEL_SMOOTHING = re.compile(r"label.?smooth|(?<!\w)smoothing", re.IGNORECASE)
# The learning rate search gets this share of the budget, up to half a run.
_SHARE_FOR_SEARCH = 1 / 12
# The default space extends by these factors beyond the search's band, or else the baseline's lr.
_BAND_WIDENING, _BASELINE_WIDENING = 4, 30


def find_start(
    options: Tune,
    context: ProbeContext,
    given: Settings,
    flags: Collection[str],
    defaults: Collection[str],
) -> Start:
    """Work out the study's `Start`.

    `given` holds the baseline's values of the factory's params, or of the script's `flags`.
    `defaults` names the settings to tune if the options have no space.
    """
    baseline, space = _built_in_settings(context), parse_space(options.space)
    names = list(space) or [name for name in defaults if name in baseline]
    _check_settable(
        context, [name for name in names if name in BUILT_IN and name not in flags], baseline
    )
    _check_comparable(context, names)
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
            cost=runner.cost(spec_of_length(context, rung)) / context.run_examples,
            lr_factor=_lr_factor(facts, reading, rung),
        )
        for rung in range(MAX_RUNG + 1)
        if not rung or facts.steps / 2**rung >= _MIN_STEPS
    ]
    basis = runner.evaluator(spec_of_length(context, 0).score_examples).basis
    if basis == "training loss":
        context.out.finding(
            "warning",
            "tuned_on_training_loss",
            "Trials are scored by their training loss, so regularisers such as dropout and weight "
            "decay can only look harmful. Give the workload validation data.",
        )
    trainer = context.trainer
    is_by_steps = on_ranks(has_effective_weight_decay)(
        trainer.optimizers[0], trainer.rates.groups[0]
    )
    known = {name: value for name, value in baseline.items() if name not in flags} | given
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
    """Return the baseline's built-in settings. A custom schedule counts as having no warm-up."""
    rates, schedule = context.trainer.rates, context.schedule.name
    baseline: Settings = {
        "lr": rates.baseline,
        "schedule": schedule,
        "batch_size": context.batch_size,
    }
    baseline["warmup"] = 0.0 if schedule == "custom" else WARMUP_SHARE
    baseline |= dict(zip(("beta1", "beta2"), rates.betas, strict=False))
    if rates.weight_decay is not None:
        baseline["weight_decay"] = rates.weight_decay
    if context.trainer.can.raw_gradients:
        baseline["clip"] = context.trainer.workload.clip
    return baseline


def _check_settable(context: ProbeContext, names: list[str], baseline: Settings) -> None:
    optimizer = on_ranks(type)(context.trainer.optimizers[0]).__name__
    for name in names:
        if name == "clip" and name not in baseline:
            raise OptionError(
                "`clip` cannot be set, because your code runs the optimizer step itself. Tune the "
                "flag or the param that sets it, as in --max_grad_norm or params.clip."
            )
        if name not in baseline:
            raise OptionError(f"{optimizer} has no `{name}`. Take it out of the space.")


def _check_comparable(context: ProbeContext, names: list[str]) -> None:
    """Refuse to rank label smoothing by the loss, which it raises however good the model is."""
    for name in filter(_LABEL_SMOOTHING.search, names):
        if context.trainer.workload.score is None:
            raise OptionError(
                f"`{name}` changes the loss itself, so trials cannot be compared by their loss. "
                "Give the workload a `score`, or tune a script by a metric that it logs, as in "
                "`trainprobe tune --maximize val/accuracy`."
            )


def _default_space(
    names: list[str], facts: RunFacts, band: tuple[float, float] | None, is_by_steps: bool
) -> tuple[str, ...]:
    baseline = facts.own_lr or 1e-3
    low, high = baseline / _BASELINE_WIDENING, baseline * _BASELINE_WIDENING
    if band:
        low, high = band[0] / _BAND_WIDENING, band[1] * _BAND_WIDENING
    # The usual weight decay is 0.01 to 0.1 for AdamW, and 1e-5 to 1e-3 as an L2 penalty.
    decays = "log:1e-3..1" if is_by_steps and facts.is_adaptive else "log:1e-6..1e-2"
    values = {"lr": f"log:{low:.3g}..{high:.3g}", "weight_decay": decays, "warmup": "0..0.2"}
    return tuple(f"{name}={values[name]}" for name in names)


def _lr_factor(facts: RunFacts, reading: Reading | None, rung: int) -> float:
    """Predict the best learning rate at this rung, as a multiple of the real run's."""
    if reading is None:
        return 1
    model = shipped_model()
    shorter = replace(facts, steps=facts.steps >> rung, passes=facts.passes / 2**rung)
    short, full = (Forecast.of(model, model.search, f, reading).location for f in (shorter, facts))
    return float(2 ** (short - full))
