"""Train briefly at the workload's own settings, and name what is broken."""

from trainprobe.options.diagnose import Diagnose
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.rule import Verdict, judge
from trainprobe.probes.diagnose.rules import RULES, in_words
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted

_BY_THE_LOSS = ("lr_too_high", "lr_too_low", "loss_spike")
_CHART = Chart(
    title="Loss in the short runs",
    caption="The first is at the workload's own rate. Any others test whether it is to blame.",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="loss", x="step", y="loss", split="lr")],
)


def run(options: Diagnose, context: ProbeContext) -> list[Verdict]:
    """The findings, worst first."""
    context.out.chart("loss", _CHART)
    evidence = Evidence(context, options.steps)
    rules = [rule for rule in RULES if not (context.is_adversarial and rule.code in _BY_THE_LOSS)]
    verdicts = judge(rules, evidence)
    explained = {"non_finite_input", "no_gradient"} & {verdict.code for verdict in verdicts}
    if evidence.refusal and not explained:
        raise evidence.refusal
    context.trainer.usage.forget_bad_batches()  # said here, so the session need not

    for verdict in verdicts:
        context.out.finding(verdict.severity, verdict.code, verdict.message)
    alarms = [*context.known_bugs, *(each.code for each in verdicts if each.kind != "note")]
    context.out.value("problems", len(alarms))
    if alarms:
        found = counted(len(alarms), "problem") + ". Start with this one" * (len(alarms) > 1)
        context.out.summary(f"Found {found}: {in_words(alarms[0])}.")
    else:
        caveat = ", though some rules could not run" if verdicts else ""
        context.out.summary(f"Found nothing wrong in {options.steps:,} steps{caveat}.")
    return verdicts
