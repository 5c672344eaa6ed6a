"""Train the recipe and the baseline in full, on a seed that the search did not use."""

from trainprobe.probes.checkup.plan import AdvisedRun, FullRunComparison
from trainprobe.probes.lr_search.probe import MAX_SCORED_EXAMPLES
from trainprobe.probes.lr_search.search import DECAY
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.trials.comparison import is_better
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import CurveLayout, LiveRunner
from trainprobe.trials.trial import TrialSpec

_CHART = Chart(
    title="The recipe against your settings, over the full run",
    caption="Both start from the same weights, and see the same batches.",
    x=Axis(title="examples"),
    y=Axis(title="training loss", clip_divergence=True),
    traces=[Trace(series="curves", x="examples", y="loss", split="settings")],
)


def compare(plan: AdvisedRun, seconds: float, context: ProbeContext) -> FullRunComparison | None:
    """Return the comparison, or `None` if the recipe changes nothing or the time ran out."""
    out, examples = context.out, context.run_examples
    out.chart("curves", _CHART)
    curves = CurveLayout("curves", "settings")
    runner = LiveRunner(context, seconds=seconds, curves=curves, max_scored=MAX_SCORED_EXAMPLES)
    spec = TrialSpec(examples=examples, score_examples=max(1, examples // 2), seed=1)
    micro_batch_size = plan.batch.as_probed(context)[0]
    fitting = {"largest_batch": min(micro_batch_size, context.batch_size)}
    recipe = baseline = runner.run(spec.model_copy(update=fitting), "your settings")
    if not plan.is_unchanged(context):
        changes = {
            "examples": plan.steps * plan.batch.total,
            "lr": plan.lr,
            "schedule": DECAY if plan.adds_decay else None,
            "clip": plan.clip,
            "batch_size": plan.batch.total,
            "largest_batch": micro_batch_size,
        }
        recipe = runner.run(spec.model_copy(update=changes), "the recipe")
    if "stopped" in (recipe.state, baseline.state):
        out.summary("Reached the time limit before the runs finished.")
        return None
    out.value("recipe_loss", recipe.score)
    out.value("your_loss", baseline.score)
    if recipe is baseline:
        out.summary("Trained your settings in full, on another seed.")
        return None
    out.summary("Trained the recipe and your settings in full, on another seed.")
    # A recipe that has already won a full run only needs to win again, by any margin.
    has_won = bool(plan.search.verdict.measured) and recipe.score < baseline.score
    return FullRunComparison(
        recipe=recipe.score,
        baseline=baseline.score,
        is_won=has_won or is_better(recipe, baseline),
        is_lost=is_better(baseline, recipe) or not recipe.scores,
        basis=runner.evaluator(spec.score_examples).basis,
    )
