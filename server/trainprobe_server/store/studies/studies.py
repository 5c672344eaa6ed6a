"""Starting a study, and continuing one that has ended."""

import ast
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
from trainprobe_common import archive, limits
from trainprobe_common.schemas import ENDED, Code, ScriptCall, checked
from trainprobe_common.studies import MIN_BUDGET_WITH_BASELINE, CommandStudy
from trainprobe_server.errors import Conflict, Invalid
from trainprobe_server.store.files import bundles
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import journal, lifecycle, secrets, trials
from trainprobe_server.store.studies import configs, trial_runs

_OPTIONS = {"space", "budget", "minimize", "maximize", "own", "stop_early", "watch"}


def start_for_workload(session: Session, run: Run) -> None:
    """Start a study from a new run whose probe is `Tune`."""
    code = Code.model_validate(run.code)
    try:
        check_params(parse_space(run.probe["space"]), _params_of_factory(session, code))
    except ValueError as error:
        raise Invalid("probe.space", str(error).removesuffix(".")) from None
    _begin(session, run)


def start_for_command(session: Session, run: Run, request: CommandStudy) -> None:
    """Start a study of a command.

    If placeholders and config keys cover the whole space, trials can start at once. Otherwise a
    first job has to detect the script's flags.
    """
    masked, names = redact_arguments(request.command), list(parse_space(request.space))
    options = request.model_dump(mode="json", include=_OPTIONS) | {"gpus": request.gpus}
    run.probe_kind, run.probe = "tune", {"kind": "tune", "command": masked} | options
    run.command, run.params, run.seed = request.command, {}, request.seed
    unplaced = [name for name in names if name not in placeholders(request.command)]
    has_placeholders = unplaced != names or bool(stray_placeholders(request.command, names))
    keys, baseline = _config_keys(session, request, unplaced, allow_undotted=has_placeholders)
    if (unknown := [name for name in unplaced if name not in keys]) or not names:
        if has_placeholders:
            raise Invalid(
                "space", f"`{unknown[0]}` is in the space, but the command has no {{{unknown[0]}}}"
            )
        _start_for_script(session, run, request)
        return
    _begin(session, run)
    is_all_known = baseline.keys() == set(names) and request.budget >= MIN_BUDGET_WITH_BASELINE
    start = Start(
        entries=request.space,
        own=request.own or (baseline if is_all_known else None),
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
    _replay_report(session, run)


def _config_keys(
    session: Session, request: CommandStudy, names: list[str], *, allow_undotted: bool
) -> tuple[dict[str, ConfigKey], Settings]:
    """Return the config key that each name refers to, and the current values of those keys.

    A name with no dot could be a flag, so it is looked up only with `allow_undotted`.
    """
    words = [word.rpartition("=")[2] for word in request.command]
    files = configs.read(session, request.bundle, [*words, *filter(None, map(named_file, names))])
    try:
        found = {n: find_key(n, files) for n in names if allow_undotted or "." in n}
    except OptionError as error:
        raise Invalid("space", str(error).removesuffix(".")) from None
    keys = {name: at for name, at in found.items() if at}
    return keys, {name: value_in(files[at.file], at.key) for name, at in keys.items()}


def _start_for_script(session: Session, run: Run, request: CommandStudy) -> None:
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


def continue_study(session: Session, run: Run, budget: float | None) -> None:
    """Continue a study that has ended, with `budget` as its new total if one is given."""
    if run.kind != "study":
        raise Invalid("run", "That run is not a study, so it cannot be continued")
    if run.state not in ENDED:
        raise Conflict("This study is still running. Continue it once it has ended.")
    study = trials.load(session, run)
    if study.failure:
        raise Conflict("This study failed, and would again. Fix the cause, and begin a new one.")
    is_same = budget in (None, study.budget) and run.state == "cancelled"
    if not is_same and (budget or 0) < (min_budget := study.min_budget_to_continue()):
        spent = f"The study has spent {study.spent:.3g} runs"
        raise Invalid(
            "budget", f"{spent}. To go on and check again, it needs {min_budget} or more in all"
        )
    run.probe = run.probe | {"budget": budget or study.budget}
    lifecycle.begin_study(session, run)
    _replay_report(session, run)


def _begin(session: Session, run: Run) -> None:
    run.kind = "study"
    lifecycle.begin_study(session, run)


def _replay_report(session: Session, run: Run) -> None:
    """Report the study's trials again, since each attempt starts with an empty report."""
    study, emitted = trials.load(session, run), list[events.AnyEvent]()
    for count, trial in enumerate(study.trials, start=1):
        report.emit_trial(
            Reporter(emitted.append), replace(study, trials=study.trials[:count]), trial
        )
    journal.append(session, run, run.attempt, emitted)


def _params_of_factory(session: Session, code: Code) -> list[str] | None:
    """Return the factory's parameter names, or `None` if parsing its source does not show them."""
    if code.script:
        return None
    if code.bundle is None:
        source = Path(examples.__file__).with_name(f"{code.example}.py").read_bytes()
    else:
        bundle = bundles.get(session, code.bundle.digest).content
        source = archive.read_file(bundle, code.bundle.file, limits.SOURCE_CHARACTERS)
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    found = [s for s in statements if isinstance(s, ast.FunctionDef) and s.name == code.factory]
    if len(found) != 1 or found[0].decorator_list or found[0].args.kwarg:
        return None
    return [each.arg for each in (*found[0].args.args, *found[0].args.kwonlyargs)]
