"""The finished runs that a learning rate search may use as evidence."""

import hashlib
import shlex
from collections import defaultdict
from pathlib import PurePosixPath

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from trainprobe.hook.applying.recording import LR_METRIC as PEAK_METRIC
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe.workloads.flag_names import LR_NAME, is_label
from trainprobe.workloads.script import Script
from trainprobe_common.offers import SEARCHES
from trainprobe_common.schemas import TRAINING, Code, ScriptCall
from trainprobe_server.store.models import Metric, Run
from trainprobe_server.store.runs import params
from trainprobe_server.store.series.metric_names import is_held_out, is_loss

_MAX_RUNS = 100
# These flags of `exec` change at most the learning rate, so the run is still comparable.
_COMPARABLE_OVERRIDES = {"lr", "own_lr", "guard"}


def of_script(
    session: Session, script: str, *, owner_id: int, project: str | None, code_digest: str
) -> list[FinishedRun]:
    """Return the script's successful runs of this code that logged a validation loss.

    They are the project's runs or, with no project, the owner's runs that have none. The newest
    comes first.
    """
    name = PurePosixPath(script).name
    commands = (column["command"].as_string() for column in (Run.probe, Run.environment))
    query = select(Run).where(
        Run.state == "succeeded",
        Run.kind.in_(TRAINING),
        Run.project == project,
        or_(*(each.contains(name, autoescape=True) for each in commands)),
    )
    query = query if project else query.where(Run.owner_id == owner_id)
    newest = session.scalars(query.order_by(Run.created_at.desc()).limit(_MAX_RUNS))
    runs = [run for run in newest if _code_digest_of(run) == code_digest and _is_comparable(run)]
    metrics: dict[str, dict[str, Metric]] = defaultdict(dict)
    for metric in session.scalars(select(Metric).where(Metric.run_id.in_(r.id for r in runs))):
        metrics[metric.run_id][metric.name] = metric
    return [found for run in runs if (found := _as_finished_run(run, metrics[run.id]))]


def for_search(session: Session, search: Run) -> list[FinishedRun]:
    """Return the finished runs for a queued probe. Only a search of uploaded code gets any."""
    if search.probe_kind not in SEARCHES or not (code_digest := _code_digest_of(search)):
        return []
    if not (code := Code.model_validate(search.code)).bundle:
        return []
    call = code.script or ScriptCall()
    script = str(Script.from_command(call.command).path) if call.command else call.path
    return of_script(
        session,
        script or code.bundle.file,
        owner_id=search.owner_id,
        project=search.project,
        code_digest=code_digest,
    )


def _code_digest_of(run: Run) -> str | None:
    facts = (run.code or {}).get("bundle") or run.environment
    digest = None if facts.get("edits") else facts.get("code_digest")
    return digest if isinstance(digest, str) else None


def _is_comparable(run: Run) -> bool:
    applied = run.params.get("applied", {})
    return isinstance(applied, dict) and applied.keys() <= _COMPARABLE_OVERRIDES


def _as_finished_run(run: Run, metrics: dict[str, Metric]) -> FinishedRun | None:
    losses = [name for name in metrics if is_loss(name) and is_held_out(name)]
    try:
        command = run.probe.get("command") or shlex.split(str(run.environment.get("command", "")))
    except ValueError:  # a long command is stored truncated
        return None
    if not losses:
        return None
    metric = min(losses, key=lambda name: ("test" in name.lower(), len(name), name))
    flat = params.flatten({name: value for name, value in run.params.items() if name != "applied"})
    words = {name: name.rpartition(".")[2].lower() for name in flat}
    lrs = {name: flat[name] for name, word in words.items() if LR_NAME.search(word)}
    others = {n: flat[n] for n in sorted(flat) if n not in lrs and not is_label(words[n])}
    return FinishedRun(
        command=command,
        setting=hashlib.sha256(params.as_text(others).encode()).hexdigest(),
        peak_lr=metrics[PEAK_METRIC].greatest if PEAK_METRIC in metrics else None,
        lr_params={name: n for name, value in lrs.items() if (n := params.as_number(value))},
        metric=metric,
        loss=metrics[metric].last,
    )
