"""Training the recipe beside the user's own settings."""

from dataclasses import replace
from typing import Literal

from trainprobe.probes.checkup.recipe import Plan
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.trials.comparison import beats, beats_baseline
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import Curves, LiveRunner
from trainprobe.trials.trial import TrialResult, TrialSpec
from trainprobe.words import number

Winner = Literal["recipe", "tie", "yours"]
_MOST_SCORE_EXAMPLES = 16_384
_CHART = Chart(
    title="The recipe against your settings",
    caption="Each trains on the same number of examples, with its schedule fitted into them.",
    x=Axis(title="examples"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="curves", x="examples", y="loss", split="settings")],
)


def compare(plan: Plan, examples: int, context: ProbeContext) -> tuple[Plan | None, Winner | None]:
    """The plan, lowered if it blew up, and `None` if it did so again. There is a winner only if
    `examples` is the whole run: a shorter comparison shares the search's bias to high rates."""
    context.out.chart("curves", _CHART)
    runner = LiveRunner(context, curves=Curves("curves", "settings"))
    own = TrialSpec(examples=examples, score_examples=min(examples // 2, _MOST_SCORE_EXAMPLES))
    yours = runner.run(own, "your settings")
    is_same = plan.is_unchanged(context) and plan.clip == context.trainer.workload.clip
    recipe = yours if is_same else runner.run(_spec(plan, own, context), "the recipe")
    if not recipe.scores:
        lr, decayed = (rate and float(f"{rate / 4:.3g}") for rate in (plan.lr, plan.decayed_lr))
        plan = replace(plan, lr=lr or 0, decayed_lr=decayed, was_lowered=True)
        recipe = runner.run(_spec(plan, own, context), "a quarter of its rate")

    is_whole = examples >= context.run_examples
    _report(context, examples, recipe, yours, is_whole=is_whole)
    if not recipe.scores:
        return None, None
    winner: Winner = "yours" if beats(yours, recipe) else "tie"
    if beats_baseline([recipe], [yours]):
        winner = "recipe"
    return plan, winner if is_whole and recipe is not yours else None


def _spec(plan: Plan, own: TrialSpec, context: ProbeContext) -> TrialSpec:
    changes = {
        "lr": plan.decayed_lr or plan.lr,
        "schedule": "cosine" if plan.decayed_lr else None,
        "clip": plan.clip,
        "batch_size": plan.batch.total,
        "largest_batch": plan.batch.as_probed(context)[0],
    }
    return own.model_copy(update=changes)


def _report(
    context: ProbeContext, examples: int, recipe: TrialResult, yours: TrialResult, *, is_whole: bool
) -> None:
    context.out.value("recipe_loss", recipe.score)
    context.out.value("your_loss", yours.score)
    ours, theirs = (number(s.score) if s.scores else "a blow-up" for s in (recipe, yours))
    reached = f"the recipe's loss reached {ours}, and that of your settings {theirs}"
    reached = f"the loss reached {theirs} with your settings" if recipe is yours else reached
    summary = f"{'Over the whole run' if is_whole else f'After {examples:,} examples'} {reached}."
    if not recipe.scores:
        remedy = "Run the lr-search probe with a larger `budget`."
        context.out.finding("warning", "recipe_unstable", f"{summary} {remedy}")
    elif not is_whole:
        summary += " That shows a stable start, but not how the whole run ends."
    context.out.summary(summary)
