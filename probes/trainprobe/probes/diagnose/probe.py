"""Train briefly with the baseline's settings, and report what is broken."""

from trainprobe.options.diagnose import Diagnose
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.rule import Diagnosis, apply_rules
from trainprobe.probes.diagnose.rules import RULES, in_words
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted

_LOSS_RULES = ("lr_too_high", "lr_too_low", "loss_spike")
_CHART = Chart(
    title="Training loss of the diagnostic trials",
    caption="The first trial uses your learning rate. Any others test whether it causes a problem.",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="loss", x="step", y="loss", split="lr")],
)


def run(options: Diagnose, context: ProbeContext) -> list[Diagnosis]:
    """Report the diagnoses and return them, worst first."""
    context.out.chart("loss", _CHART)
    evidence = Evidence(context, options.steps)
    rules = [rule for rule in RULES if not (context.is_adversarial and rule.code in _LOSS_RULES)]
    diagnoses = apply_rules(rules, evidence)
    explained = {"non_finite_input", "no_gradient"} & {diagnosis.code for diagnosis in diagnoses}
    if evidence.training_error and not explained:
        raise evidence.training_error
    context.trainer.usage.forget_bad_batches()  # reported here, so the session need not

    for diagnosis in diagnoses:
        context.out.finding(diagnosis.severity, diagnosis.code, diagnosis.message)
    problems = [*context.known_bugs, *(each.code for each in diagnoses if each.kind != "note")]
    context.out.value("problems", len(problems))
    if problems:
        found = counted(len(problems), "problem") + ". Start with this one" * (len(problems) > 1)
        context.out.summary(f"Found {found}: {in_words(problems[0])}.")
    else:
        caveat = ", though some rules could not run" if diagnoses else ""
        context.out.summary(f"Found nothing wrong in {options.steps:,} steps{caveat}.")
    return diagnoses
