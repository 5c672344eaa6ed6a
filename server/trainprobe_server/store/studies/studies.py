"""Beginning a study, and continuing one that has ended."""

import ast
import io
import zipfile
from dataclasses import replace
from pathlib import Path

from sqlalchemy.orm import Session

from trainprobe import examples
from trainprobe.redaction import redact_arguments
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.command import SEED, placeholders, stray_placeholders
from trainprobe.tuning.space import check_params, parse_space
from trainprobe.tuning.trial import Outcome, Start, Trial
from trainprobe_common import limits
from trainprobe_common.schemas import ENDED, Code
from trainprobe_common.studies import CommandStudy
from trainprobe_server.errors import Conflict, Invalid
from trainprobe_server.store.files import bundles
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import journal, lifecycle, trials
from trainprobe_server.store.studies import trial_runs

_OPTIONS = {"space", "budget", "minimize", "maximize", "own", "stop_early", "watch"}
_NO_SEED = events.Finding(
    code="study_no_seed",
    severity="warning",
    message="The command has no {seed}, so the check only repeats the winner. If the script seeds "
    "itself, that cannot tell luck from gain. Pass {seed} to it.",
)


def of_workload(session: Session, run: Run) -> None:
    """Makes a study of a new run that has a `Tune` for its probe."""
    code = Code.model_validate(run.code)
    try:
        check_params(parse_space(run.probe["space"]), _params_of_factory(session, code))
    except ValueError as error:
        raise Invalid("probe.space", str(error).removesuffix(".")) from None
    _begin(session, run)


def of_command(session: Session, run: Run, request: CommandStudy) -> None:
    """It needs no job to find its start."""
    shown = redact_arguments(request.command)
    options = request.model_dump(mode="json", include=_OPTIONS) | {"gpus": request.gpus}
    run.probe_kind, run.probe = "tune", {"kind": "tune", "command": shown} | options
    run.command, run.params, run.seed = request.command, {}, request.seed
    _begin(session, run)
    start = Start(
        entries=request.space,
        own=request.own,
        metric=request.minimize or request.maximize or "",
        sign=1 if request.minimize else -1,
        recipe=trial_runs.recipe_for(run, request.own) if request.own else None,
        setup=events.Setup(options=run.probe, seed=run.seed),
    )
    findings = [] if SEED in placeholders(request.command) else [_NO_SEED]
    if strays := stray_placeholders(request.command, start.space):
        message = (
            f"The command has {{{strays[0]}}}, which is not in the space. It is passed as it is."
        )
        findings.append(
            events.Finding(code="study_stray_name", severity="warning", message=message)
        )
    outcome = Outcome(state="complete", start=start, findings=findings)
    trials.save(session, run, Trial(number=0, role="start", budget=request.budget, outcome=outcome))
    _tell_again(session, run)


def carry_on(session: Session, run: Run, budget: float | None) -> None:
    if run.kind != "study":
        raise Invalid("run", "That run is no study, so it cannot be continued")
    if run.state not in ENDED:
        raise Conflict("This study is still running. Continue it once it has ended.")
    study = trials.load(session, run)
    if study.failure:
        raise Conflict("This study failed, and would again. Fix the cause, and begin a new one.")
    is_same = budget in (None, study.budget) and run.state == "cancelled"
    if not is_same and (budget or 0) < (least := study.least_budget_to_continue()):
        spent = f"The study has spent {study.spent:.3g} runs"
        raise Invalid(
            "budget", f"{spent}. To go on and check again, it needs {least} or more in all"
        )
    run.probe = run.probe | {"budget": budget or study.budget}
    lifecycle.begin_study(session, run)
    _tell_again(session, run)


def _begin(session: Session, run: Run) -> None:
    run.kind = "study"
    lifecycle.begin_study(session, run)


def _tell_again(session: Session, run: Run) -> None:
    """Each attempt's report starts afresh."""
    study, said = trials.load(session, run), list[events.AnyEvent]()
    for count, trial in enumerate(study.trials, start=1):
        report.tell_of(Reporter(said.append), replace(study, trials=study.trials[:count]), trial)
    journal.append(session, run, run.attempt, said)


def _params_of_factory(session: Session, code: Code) -> list[str] | None:
    """Read from its source, which is never run here. `None` if that does not show them."""
    if code.script:
        return None
    if code.bundle is None:
        source = Path(examples.__file__).with_name(f"{code.example}.py").read_bytes()
    else:
        archive = zipfile.ZipFile(io.BytesIO(bundles.get(session, code.bundle.digest).content))
        with archive.open(code.bundle.file) as file:
            source = file.read(limits.SOURCE_CHARACTERS)
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    found = [s for s in statements if isinstance(s, ast.FunctionDef) and s.name == code.factory]
    if len(found) != 1 or found[0].decorator_list or found[0].args.kwarg:
        return None
    return [each.arg for each in (*found[0].args.args, *found[0].args.kwonlyargs)]
