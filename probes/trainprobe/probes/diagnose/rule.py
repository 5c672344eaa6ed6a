"""What a rule is, and how the rules' results become an ordered list of diagnoses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from trainprobe.errors import ScriptError
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.reporting.events import Severity

#: A `bug` makes tuning pointless. A `tuning` problem is fixed by another learning rate.
Kind = Literal["bug", "tuning", "warning", "note"]
_SEVERITY: dict[Kind, Severity] = {"bug": "error", "tuning": "warning", "warning": "warning"}


@dataclass(frozen=True)
class Rule:
    """`check` returns a message with the evidence and the fix, or `None`. It may raise."""

    code: str
    kind: Kind
    check: Callable[[Evidence], str | None]
    #: The codes of later rules whose symptoms this fault can cause.
    explains: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    code: str
    kind: Kind
    message: str

    @property
    def severity(self) -> Severity:
        return _SEVERITY.get(self.kind, "note")


def apply_rules(rules: Iterable[Rule], evidence: Evidence) -> list[Diagnosis]:
    """Apply the rules, and return their diagnoses, worst first.

    A symptom of an earlier diagnosis becomes a note that names its cause.
    """
    diagnoses: list[Diagnosis] = []
    causes: dict[str, str] = {}
    skipped: dict[str, dict[str, None]] = {}
    for rule in rules:
        try:
            message = rule.check(evidence)
        except Exception as error:  # an unusual model must not stop the other rules
            skipped.setdefault(_reason(error), {})[rule.code] = None
            continue
        if message is None or any(each.code == rule.code for each in diagnoses):
            continue
        diagnosis = Diagnosis(rule.code, rule.kind, message)
        if cause := causes.get(rule.code):
            diagnosis = replace(diagnosis, kind="note", message=f"Likely due to {cause}. {message}")
        diagnoses.append(diagnosis)
        causes = dict.fromkeys(rule.explains, cause or rule.code) | causes
    for reason, codes in skipped.items():
        diagnoses.append(
            Diagnosis("rule_skipped", "note", f"Not checked: {', '.join(codes)}. {reason}")
        )
    return sorted(diagnoses, key=lambda each: ("error", "warning", "note").index(each.severity))


def _reason(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0][:300]
    is_ours = type(error).__module__.startswith("trainprobe")
    if isinstance(error, ScriptError):
        return f"The check raised {text}"
    return text if is_ours else f"The check raised {type(error).__name__}: {text}"
