"""`trainprobe check`: describe a workload or a script, and try one step of it."""

from typing import Any

from trainprobe.commands.session import open_script
from trainprobe.measure.one_step import describe_one_step
from trainprobe.options import Probe
from trainprobe.remote import on_ranks
from trainprobe.session import open_context
from trainprobe.workloads.script import Script, as_script


def check_target(
    target: str | Script, params: dict[str, Any], device: str
) -> list[tuple[str, str]]:
    """Return facts about the workload or the script, as (label, text) pairs."""
    script = as_script(target)
    if script is None:
        return list(_one_step(target, params, device).items())
    with open_script(script, params, seed=0, device=device) as opened:
        facts = opened.run.facts() | _one_step(opened.workload, {}, "auto")
    facts["lr flag"] = opened.adviser(weight_decay=None).describe_flag()
    return [*facts.items(), *((note.severity, note.message) for note in opened.findings)]


def _one_step(target: object, params: dict[str, Any], device: str) -> dict[str, str]:
    plain = Probe(kind="check")
    with open_context(
        target, plain, params, seed=0, device=device, cache=None, emit=_ignore
    ) as context:
        return on_ranks(describe_one_step)(context.trainer, context.schedule.steps)


def _ignore(_: object) -> None:
    pass
