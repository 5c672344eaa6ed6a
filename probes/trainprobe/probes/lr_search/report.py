"""The search's charts and words."""

from collections.abc import Sequence

from trainprobe.probes.lr_search.round import Outcome, Round
from trainprobe.probes.lr_search.verdict import FAR, Verdict
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.words import counted, number

TRIALS_CHART = Chart(
    title="Each trial's training loss",
    caption="Every trial runs the whole schedule, compressed, from the same weights and batches.",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="trials", x="step", y="loss", split="trial")],
)


def scores_chart(series: str, basis: str = "loss", markers: Sequence[Marker] = ()) -> Chart:
    return Chart(
        title="Final loss against peak learning rate",
        caption="The longest trials decide. One that was stopped early has no point.",
        x=Axis(title="peak learning rate", log=True),
        y=Axis(title=basis, clip_divergence=True),
        traces=[Trace(series=series, x="lr", y="score", split="length", style="points")],
        markers=list(markers),
    )


def draw_conclusion(out: Reporter, verdict: Verdict, rounds: list[Round], basis: str) -> None:
    """The live chart joins trials in the order that they ran. This one has them by rate."""
    for trials in rounds:
        for power, trial in sorted(trials.trials.items()):
            out.row("scores", **score_row(power, trials.steps, trial))
    out.chart("scores", scores_chart("scores", basis, _markers(verdict)))


def score_row(power: int, steps: int, trial: Outcome) -> dict[str, float | str]:
    return {
        "length": counted(steps, "step"),
        "steps": steps,
        "lr": 2.0**power,
        "score": trial.score,
    }


def _markers(verdict: Verdict) -> list[Marker]:
    markers = []
    if verdict.lr and verdict.lr_low:
        markers.append(Marker(label=f"use {number(verdict.lr)}", x=verdict.lr, role="answer"))
        markers.append(Marker(label="", x=verdict.lr_low, until=verdict.lr_high, role="answer"))
    if verdict.diverged_at:
        markers.append(Marker(label="blew up", x=verdict.diverged_at, role="danger"))
    return markers


def explain(out: Reporter, verdict: Verdict, rounds: list[Round], limit: str) -> None:
    """`limit` names the option that held the search back."""
    if verdict.doubt:
        _explain_doubt(out, verdict, rounds, limit)
    if not (verdict.lr and verdict.lr_low and verdict.lr_high):
        return
    band = f"{number(verdict.lr_low)} to {number(verdict.lr_high)}"
    if verdict.extrapolation and verdict.extrapolation > FAR:
        out.finding(
            "note",
            "long_extrapolation",
            f"The real run is {number(round(verdict.extrapolation))} times as long as the longest "
            "trial. The best rate can move either way with length, so the band was widened. "
            f"Raise `{limit}` for longer trials.",
        )
    elif verdict.confidence == "medium":
        out.finding(
            "note",
            "rates_tie",
            f"Several rates tied within the noise, so the band is wide: {band}. Any should do; "
            f"raise `{limit}` to tell them apart.",
        )
    verb = "Unsure: try" if verdict.doubt else "Use"
    out.summary(f"{verb} a peak learning rate of {number(verdict.lr)} (near-best: {band}).")


def _explain_doubt(out: Reporter, verdict: Verdict, rounds: list[Round], limit: str) -> None:
    powers = [power for trials in rounds for power in trials.trials] or [0]
    span = f"{number(2.0 ** min(powers))} to {number(2.0 ** max(powers))}"
    steps = counted(verdict.trial_steps or 0, "step")
    match verdict.doubt:
        case "no_trials":
            message = f"Not one trial fitted. Raise `{limit}`."
            out.finding("warning", "budget_too_small", message)
            out.summary("Cannot tell: the budget is too small for a trial.")
        case "all_diverged":
            out.finding(
                "error",
                "every_trial_diverged",
                f"At every rate from {span}, the loss or the score was not finite. Check that both "
                "are finite before any training; if they are, start lower with `lr`.",
            )
            out.summary("Cannot tell: every trial blew up.")
        case "nothing_learned":
            out.finding(
                "warning",
                "nothing_learned",
                f"From {span}, no trial of up to {steps} lowered the loss by more than its noise. "
                "The model may be trained already, the labels may carry no signal, or gradients "
                f"may not reach the weights. If it is only slow to start, raise `{limit}`.",
            )
            out.summary("Cannot tell: no trial lowered the loss.")
        case "faint":
            out.finding(
                "warning",
                "weak_signal",
                f"In {steps} the loss fell by little more than it varies from batch to batch, so "
                f"the ranking is unsure. Raise `{limit}` for longer trials.",
            )
        case "scouts" | "unbracketed":
            out.finding(
                "warning",
                "budget_too_small",
                "The budget ran out before longer trials had tried a rate on each side of the "
                f"best. Raise `{limit}`; with a cache, finished trials are not repeated.",
            )
