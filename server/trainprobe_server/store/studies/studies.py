"""Beginning a study, and continuing one that has ended."""

import ast
import io
import zipfile
from dataclasses import replace
from pathlib import Path

from sqlalchemy.orm import Session

from trainprobe import OptionError, Tune, examples
from trainprobe.redaction import redact_arguments
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.command import NO_SEED, SEED, placeholders, stray_placeholders
from trainprobe.tuning.configs import ConfigKey, find_key, named_file, value_in
from trainprobe.tuning.space import Settings, check_params, parse_space
from trainprobe.tuning.trial import Start, Trial, TrialOutcome
from trainprobe_common import limits
from trainprobe_common.schemas import ENDED, Code, ScriptCall, checked
from trainprobe_common.studies import LEAST_BUDGET_WITH_OWN, CommandStudy
from trainprobe_server.errors import Conflict, Invalid
from trainprobe_server.store.files import bundles
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import journal, lifecycle, secrets, trials
from trainprobe_server.store.studies import configs, trial_runs

_OPTIONS = {"space", "budget", "minimize", "maximize", "own", "stop_early", "watch"}


def of_workload(session: Session, run: Run) -> None:
    """Makes a study of a new run that has a `Tune` for its probe."""
    code = Code.model_validate(run.code)
    try:
        check_params(parse_space(run.probe["space"]), _params_of_factory(session, code))
    except ValueError as error:
        raise Invalid("probe.space", str(error).removesuffix(".")) from None
    _begin(session, run)


def of_command(session: Session, run: Run, request: CommandStudy) -> None:
    """It needs a job to find its start only if that must find the script's flags."""
    shown, names = redact_arguments(request.command), list(parse_space(request.space))
    options = request.model_dump(mode="json", include=_OPTIONS) | {"gpus": request.gpus}
    run.probe_kind, run.probe = "tune", {"kind": "tune", "command": shown} | options
    run.command, run.params, run.seed = request.command, {}, request.seed
    unplaced = [name for name in names if name not in placeholders(request.command)]
    has_places = unplaced != names or bool(stray_placeholders(request.command, names))
    keys, own = _config_keys(session, request, unplaced, is_sure=has_places)
    if (unknown := [name for name in unplaced if name not in keys]) or not names:
        if has_places:
            raise Invalid(
                "space", f"`{unknown[0]}` is in the space, but the command has no {{{unknown[0]}}}"
            )
        _of_script(session, run, request)
        return
    _begin(session, run)
    is_all_known = own.keys() == set(names) and request.budget >= LEAST_BUDGET_WITH_OWN
    start = Start(
        entries=request.space,
        own=request.own or (own if is_all_known else None),
        metric="",
        configs=keys,
        has_seeds=SEED in placeholders(request.command),
    )
    start, findings = trial_runs.with_goal(run, start), [] if start.has_seeds else [NO_SEED]
    if strays := stray_placeholders(request.command, start.space):
        message = (
            f"The command has {{{strays[0]}}}, which is not in the space. It is passed as it is."
        )
        findings.append(
            events.Finding(code="study_stray_name", severity="warning", message=message)
        )
    outcome = TrialOutcome(state="complete", start=start, findings=findings)
    trials.save(session, run, Trial(number=0, role="start", budget=request.budget, outcome=outcome))
    _tell_again(session, run)


def _config_keys(
    session: Session, request: CommandStudy, names: list[str], *, is_sure: bool
) -> tuple[dict[str, ConfigKey], Settings]:
    """With their present values. Unless it `is_sure`, a plain name may be a flag's."""
    words = [word.rpartition("=")[2] for word in request.command]
    files = configs.read(session, request.bundle, [*words, *filter(None, map(named_file, names))])
    try:
        found = {n: find_key(n, files) for n in names if is_sure or "." in n}
    except OptionError as error:
        raise Invalid("space", str(error).removesuffix(".")) from None
    keys = {name: at for name, at in found.items() if at}
    return keys, {name: value_in(files[at.file], at.key) for name, at in keys.items()}


def _of_script(session: Session, run: Run, request: CommandStudy) -> None:
    if request.own is not None:
        raise Invalid("own", "With no {name} in the command, your own settings are read from it")
    try:
        Tune(space=request.space)
        script = checked(ScriptCall, {"command": request.command})
    except OptionError as error:
        raise Invalid("space", str(error).removesuffix(".")) from None
    if request.bundle is None:
        raise Invalid("bundle", "To find a script's flags, the study needs its code")
    secrets.put(session, run, Code(bundle=request.bundle, script=script), {})
    _begin(session, run)


def carry_on(session: Session, run: Run, budget: float | None) -> None:
    if run.kind != "study":
        raise Invalid("run", "That run is no study, so it cannot be continued")
    if run.state not in ENDED:
        raise Conflict("This study is still running. Continue it once it has ended.")
    study = trials.load(session, run)
    if study.failure:
        raise Conflict("This study failed, and would again. Fix the cause, and begin a new one.")
    is_same = budget in (None, study.budget) and run.state == "cancelled"
    if not is_same and (budget or 0) < (least := study.min_budget_to_continue()):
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
        report.emit_trial(Reporter(said.append), replace(study, trials=study.trials[:count]), trial)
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
