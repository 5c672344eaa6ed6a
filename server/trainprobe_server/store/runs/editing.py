"""Changing a run's labels and its place in the queue."""

from trainprobe_common import limits
from trainprobe_common.schemas import RunChanges
from trainprobe_server.errors import Forbidden, Invalid
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Run, Tag, User


def change(run: Run, changes: RunChanges, user: User) -> None:
    if changes.first is not None:
        if user.role != "admin":
            raise Forbidden("Only an admin can put a run first. `priority` orders your own runs.")
        run.promoted_at = Now() if changes.first else None
    for name in ("name", "note", "priority"):
        if (value := getattr(changes, name)) is not None:
            setattr(run, name, value)
    if "project" in changes.model_fields_set:
        run.project = changes.project
    tags = {tag.name: tag for tag in run.tags}
    names = (tags.keys() | changes.add_tags) - set(changes.remove_tags)
    if len(names) > limits.TAGS_PER_RUN:
        raise Invalid("add_tags", f"A run may have {limits.TAGS_PER_RUN} tags. Remove some first")
    run.tags = [tags.get(name) or Tag(name=name) for name in names]
