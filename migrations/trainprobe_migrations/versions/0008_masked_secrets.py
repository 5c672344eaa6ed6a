"""A submitted run's secrets move to a column that only workers are given."""

import json

import sqlalchemy as sa
from alembic import op

from trainprobe.redaction import Mask, redact, redact_arguments, secrets_in

revision = "0008"
down_revision = "0007"

_JSON = sa.JSON(none_as_null=True)
_runs = sa.table(
    "runs",
    *map(sa.column, ("id", "external", "name", "summary")),
    *(sa.column(name, _JSON) for name in ("params", "code", "command", "failure", "unmasked")),
)
_events = sa.table("events", *map(sa.column, ("run_id", "cursor", "type", "payload")))
_params = sa.table("params", *map(sa.column, ("run_id", "name", "text")))
_trials = sa.table("trials", sa.column("study_id"), sa.column("number"), sa.column("record", _JSON))


def upgrade() -> None:
    op.add_column("runs", sa.Column("unmasked", _JSON))
    connection = op.get_bind()
    for run in connection.execute(sa.select(_runs).where(_runs.c.external == sa.false())).all():
        script = (run.code or {}).get("script") or {}
        args = script.get("args", [])
        secrets = secrets_in(args) | secrets_in(run.command or [])
        params = redact(run.params, secrets)
        if secrets or params != run.params:
            mask = Mask(secrets)
            masked = {
                "unmasked": {"params": run.params, "args": args},
                "params": params,
                "code": run.code | {"script": script | {"args": redact_arguments(args)}}
                if script
                else run.code,
                **mask.json({"name": run.name, "summary": run.summary, "failure": run.failure}),
            }
            connection.execute(_runs.update().where(_runs.c.id == run.id).values(masked))
            _mask_what_it_said(connection, run.id, mask)


def _mask_what_it_said(connection: sa.Connection, run_id: str, mask: Mask) -> None:
    said = (_events.c.run_id == run_id) & (_events.c.type != "rows")
    for _, cursor, _, payload in connection.execute(sa.select(_events).where(said)).all():
        masked = json.dumps(mask.json(json.loads(payload)))
        connection.execute(
            _events.update().where(said, _events.c.cursor == cursor).values(payload=masked)
        )
    own = _params.c.run_id == run_id
    for _, name, text in connection.execute(sa.select(_params).where(own)).all():
        masked = mask.json(redact({name: text}))[name]
        connection.execute(_params.update().where(own, _params.c.name == name).values(text=masked))
    own = _trials.c.study_id == run_id
    for _, number, record in connection.execute(sa.select(_trials).where(own)).all():
        trial = _trials.update().where(own, _trials.c.number == number)
        connection.execute(trial.values(record=mask.json(record)))
