"""Report the learning-rate search's values and findings."""

from collections.abc import Sequence

from trainprobe.engine.schedules import warmup_steps
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict
from trainprobe.probes.lr_search.warm_up_and_clip import Clip, WarmUp
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import FinishedRunLoss, ProbeContext
from trainprobe.words import counted, number

# A real run that is this many times as long as the trials gets a note.
_LONG_EXTRAPOLATION = 128
_MAX_NAMED = 8


def publish(
    context: ProbeContext, verdict: LrVerdict, warm_up: WarmUp | None, clip: Clip | None
) -> None:
    out, steps = context.out, verdict.trial_steps
    out.value("verdict", verdict.action)
    for name in ("lr", "lr_low", "lr_high", "diverged_at", "confidence"):
        out.value(name, getattr(verdict, name))
    out.value("chance_to_beat_own", verdict.chance_to_beat_own, "chance")
    out.value("gain", verdict.gain, "share")
    if verdict.decayed_lr:
        out.value("decayed_lr", verdict.decayed_lr)
        out.value("decay_gain", shipped_model().decay.gains[1], "share")
    if verdict.overfits_at:
        out.value("overfits_at", verdict.overfits_at, "steps")
    out.value("warm_up", warm_up)
    out.value("clip", clip and clip.threshold)
    out.value("trial_steps", steps, "steps")
    out.value("extrapolation", steps and max(1.0, context.schedule.steps / steps), "x")


def explain(out: Reporter, verdict: LrVerdict, search: RungSearch, remedy: str) -> None:
    """Report what limited the search. `remedy` names the flag that would help."""
    if not ((reading := search.reading()) and verdict.trial_steps):
        _explain_no_reading(out, verdict, search, remedy)
        return
    if verdict.action == "unsure":  # the summary has the remedy
        remedy = ""
    if reading.is_coarse or reading.open_side:
        out.finding(
            "warning" if verdict.confidence == "low" else "note",
            "budget_too_small",
            "The budget ran out before trials were run close to both sides of the best learning "
            f"rate. {remedy}".strip(),
        )
    if (times := round(search.facts.steps / verdict.trial_steps)) > _LONG_EXTRAPOLATION:
        out.finding(
            "note",
            "long_extrapolation",
            f"The real run is {number(times)} times as long as the longest trial, so the answer "
            f"relies more on extrapolation than usual. {remedy}".strip(),
        )


def _explain_no_reading(out: Reporter, verdict: LrVerdict, search: RungSearch, remedy: str) -> None:
    powers = [power for rung in search.rungs for power in rung.trials]
    if not powers:
        out.finding(
            "warning", "budget_too_small", f"The budget is too small for even one trial. {remedy}"
        )
        return
    span = f"{number(2.0 ** min(powers))} to {number(2.0 ** max(powers))}"
    if not any(rung.has_survivor for rung in search.rungs):
        out.finding(
            "error",
            "every_trial_diverged",
            f"The loss or the score was NaN or infinite at every learning rate from {span}. Check "
            "that both are finite before any training. If they are, start lower with `--lr`.",
        )
        return
    out.finding(
        "warning",
        "nothing_learned",
        f"At learning rates from {span}, no trial of up to "
        f"{counted(verdict.trial_steps or 0, 'step')} lowered the loss by more than its noise. "
        "The model may be trained already or slow to start, the labels may carry no signal, or "
        f"gradients may not reach the weights. {remedy}",
    )


def decay_gain() -> str:
    low, _, high = shipped_model().decay.gains
    return f"In recorded runs, that typically lowered the final loss by {low:.0%} to {high:.0%}."


def advise(
    context: ProbeContext, verdict: LrVerdict, warm_up: WarmUp | None, clip: Clip | None
) -> None:
    out = context.out
    if not verdict.lr:
        return
    if verdict.decayed_lr:
        out.finding(
            "note",
            "no_decay",
            "Your learning rate never decays. Consider a warm-up and a cosine decay to 0, from a "
            f"peak of {number(verdict.decayed_lr)}. {decay_gain()} Without a decay, use "
            f"{number(verdict.lr)}.",
        )
    if verdict.overfits_at:
        passes = context.run_examples / ((context.trainer.stream.length or 1) * context.batch_size)
        out.finding(
            "note",
            "will_overfit",
            f"The run trains for {passes:,.0f} epochs on data that the model could memorise, so "
            "it is likely to overfit. This answer keeps the learning rate low for that reason. In "
            "similar recorded runs at a higher learning rate, the validation loss was lowest near "
            f"step {verdict.overfits_at:,}. Watch the validation loss, and stop when it starts to "
            "rise.",
        )
    if warm_up == "needed":
        has_warm_up = context.schedule.first_steps(1)[0] < 0.5
        out.finding(
            "note" if has_warm_up else "warning",
            "warm_up_needed",
            f"The loss spiked when training started at a learning rate of {number(verdict.lr)}, "
            "and far less with a warm-up. "
            + ("Keep the schedule's warm-up." if has_warm_up else _add_warm_up(context)),
        )
    if clip:
        out.finding(
            "note",
            "gradient_spikes",
            f"In the best trial, the gradient norm spiked to {number(round(clip.spike))} times "
            f"its recent level. Clip it at {number(clip.threshold)}, which affects only one step "
            "in ten.",
        )


def _add_warm_up(context: ProbeContext) -> str:
    flag = f": `trainprobe exec --warmup {warmup_steps(context.schedule.steps)}` does that"
    return f"Add a warm-up to the schedule{flag if context.exec_command else ''}."


def note_finished_runs(out: Reporter, runs: Sequence[FinishedRunLoss], *, is_used: bool) -> None:
    start = "The answer also uses" if is_used else "No trial gave an answer, but you have"
    ends = ", ".join(f"{run.loss:.4g} at {number(run.lr)}" for run in sorted(runs)[:_MAX_NAMED])
    out.finding(
        "note",
        "finished_runs_used",
        f"{start} {counted(len(runs), 'finished run')} of this command. Their final "
        f"`{runs[0].metric}` at each learning rate was: {ends}"
        + (" and so on." if len(runs) > _MAX_NAMED else "."),
    )


def note_costly_score(out: Reporter, basis: str, remedy: str) -> None:
    out.finding(
        "warning",
        "score_too_costly",
        "Running `score` on all of `val` costs far more than a trial, so the trials were ranked "
        f"by their {basis} instead. Pass a smaller `val`. {remedy}",
    )
