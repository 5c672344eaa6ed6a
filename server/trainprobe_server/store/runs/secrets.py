"""Secrets in a job's params and arguments. Viewers see them masked, and only workers get them."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.redaction import MASKED, redact, redact_arguments, restore_arguments
from trainprobe_common.schemas import Code
from trainprobe_server.errors import Invalid
from trainprobe_server.store.models import Run

_STILL_MASKED = "A secret in it is masked, and is not yours to reuse. Type its value in place of {}"


def put(session: Session, run: Run, code: Code, params: dict[str, Any]) -> None:
    """Set a new run's code and params, with their secrets masked.

    Values that arrive masked are restored from the owner's last run of the same code, so that a run
    can be repeated from what the API shows of it.
    """
    args = code.script.words if code.script else []
    if MASKED in str([args, params]):
        earlier = _latest_with_secrets(session, run)
        field = "script.command" if code.script and code.script.command else "script.args"
        args = unmask(args, earlier["args"], field)
        shown = redact(earlier["params"])
        params = {
            k: earlier["params"][k] if k in shown and v == shown[k] else v
            for k, v in params.items()
        }
        if MASKED in str(params):
            raise Invalid("params", _STILL_MASKED.format(MASKED))
    masked = code.script and code.script.with_words(redact_arguments(args))
    run.code = code.model_copy(update={"script": masked}).model_dump(mode="json")
    run.params = redact(params)
    if run.params != params or (masked and masked.words != args):
        run.unmasked = {"params": params, "args": args}


def params_of(run: Run) -> dict[str, Any]:
    return dict(run.unmasked["params"] if run.unmasked else run.params)


def code_of(run: Run) -> Code:
    code = Code.model_validate(run.code)
    if run.unmasked and code.script:
        code.script = code.script.with_words(run.unmasked["args"])
    return code


def words_of(run: Run) -> list[str]:
    """Return the run's unmasked command, or else its script's arguments if they hold a secret."""
    return run.command or (run.unmasked["args"] if run.unmasked else [])


def unmask(words: list[str], original: list[str], field: str) -> list[str]:
    """Fill in masked words from `original`, or raise if any remains masked."""
    unmasked = restore_arguments(words, original)
    if any(MASKED in word for word in unmasked):
        raise Invalid(field, _STILL_MASKED.format(MASKED))
    return unmasked


def _latest_with_secrets(session: Session, run: Run) -> dict[str, Any]:
    same_code = select(Run.unmasked).filter_by(
        owner_id=run.owner_id, bundle_digest=run.bundle_digest
    )
    latest = same_code.where(Run.unmasked.is_not(None)).order_by(Run.created_at.desc()).limit(1)
    return session.scalar(latest) or {"params": {}, "args": []}
