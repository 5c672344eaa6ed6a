"""What a rule is, and how the rules' verdicts become an ordered list of findings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from trainprobe.errors import ScriptError
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.reporting.events import Severity

#: A `bug` makes tuning pointless, and `tuning` is cured by another learning rate.
Kind = Literal["bug", "tuning", "warning", "note"]
_SEVERITY: dict[Kind, Severity] = {"bug": "error", "tuning": "warning", "warning": "warning"}


@dataclass(frozen=True)
class Rule:
    """`check` gives the evidence and the remedy, or `None` if all is well. It may raise."""

    code: str
    kind: Kind
    check: Callable[[Evidence], str | None]
    #: The codes of later rules that this fault can set off.
    explains: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    code: str
    kind: Kind
    message: str

    @property
    def severity(self) -> Severity:
        return _SEVERITY.get(self.kind, "note")


def judge(rules: Iterable[Rule], evidence: Evidence) -> list[Verdict]:
    """Worst first. A symptom of an earlier finding is kept, as a note that names its cause."""
    verdicts: list[Verdict] = []
    causes: dict[str, str] = {}
    skipped: dict[str, dict[str, None]] = {}
    for rule in rules:
        try:
            message = rule.check(evidence)
        except Exception as error:  # whatever a strange model does, the other rules still count
            skipped.setdefault(_reason(error), {})[rule.code] = None
            continue
        if message is None or any(v.code == rule.code for v in verdicts):
            continue
        verdict = Verdict(rule.code, rule.kind, message)
        if cause := causes.get(rule.code):
            verdict = replace(verdict, kind="note", message=f"Likely due to {cause}. {message}")
        verdicts.append(verdict)
        causes = dict.fromkeys(rule.explains, cause or rule.code) | causes
    for reason, codes in skipped.items():
        verdicts.append(
            Verdict("rule_skipped", "note", f"Not checked: {', '.join(codes)}. {reason}")
        )
    return sorted(verdicts, key=lambda v: ("error", "warning", "note").index(v.severity))


def _reason(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0][:300]
    is_ours = type(error).__module__.startswith("trainprobe")
    if isinstance(error, ScriptError):
        return f"The check met a {text}"
    return text if is_ours else f"The check met a {type(error).__name__}: {text}"
