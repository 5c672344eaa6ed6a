"""Training the recipe and the user's own settings in full, on another seed."""

from trainprobe.probes.checkup.recipe import Comparison, Plan
from trainprobe.probes.lr_search.probe import MOST_SCORED
from trainprobe.probes.lr_search.search import DECAY
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.trials.comparison import is_better
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import Curves, LiveRunner
from trainprobe.trials.trial import TrialSpec

_CHART = Chart(
    title="The recipe against your settings, over the whole run",
    caption="Both start from the same weights, and see the same batches.",
    x=Axis(title="examples"),
    y=Axis(title="training loss", clip_divergence=True),
    traces=[Trace(series="curves", x="examples", y="loss", split="settings")],
)


def compare(plan: Plan, seconds: float, context: ProbeContext) -> Comparison | None:
    """`None` if there is nothing to compare, or the time ran out."""
    out, examples = context.out, context.run_examples
    out.chart("curves", _CHART)
    curves = Curves("curves", "settings")
    runner = LiveRunner(context, seconds=seconds, curves=curves, most_scored=MOST_SCORED)
    own = TrialSpec(examples=examples, score_examples=max(1, examples // 2), seed=1)
    one_pass = plan.batch.as_probed(context)[0]
    fitting = {"largest_batch": min(one_pass, context.batch_size)}
    recipe = yours = runner.run(own.model_copy(update=fitting), "your settings")
    if not plan.is_unchanged(context):
        changes = {
            "examples": plan.steps * plan.batch.total,
            "lr": plan.lr,
            "schedule": DECAY if plan.adds_decay else None,
            "clip": plan.clip,
            "batch_size": plan.batch.total,
            "largest_batch": one_pass,
        }
        recipe = runner.run(own.model_copy(update=changes), "the recipe")
    if "stopped" in (recipe.state, yours.state):
        out.summary("The time ran out before the runs ended.")
        return None
    out.value("recipe_loss", recipe.score)
    out.value("your_loss", yours.score)
    if recipe is yours:
        out.summary("Trained your settings in full, on another seed.")
        return None
    out.summary("Trained the recipe and your settings in full, on another seed.")
    # A recipe that has won a whole run already needs only to win again, by any margin.
    has_won = bool(plan.search.verdict.measured) and recipe.score < yours.score
    return Comparison(
        recipe=recipe.score,
        yours=yours.score,
        is_won=has_won or is_better(recipe, yours),
        is_lost=is_better(yours, recipe) or not recipe.scores,
        basis=runner.evaluator(own.score_examples).basis,
    )
