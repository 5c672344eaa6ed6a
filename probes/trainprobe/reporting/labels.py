"""The titles and help texts of a probe's values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from trainprobe.reporting.events import AnyEvent, Value


class Label(NamedTuple):
    title: str
    #: One sentence, for someone who has not read the docs.
    help: str


#: Keyed by the value's name. A nested stage's values are named `stage/name`.
Labels = Mapping[str, Label]


def of_stage(stage: str, labels: Labels) -> Labels:
    return {f"{stage}/{name}": label for name, label in labels.items()}


def with_labels(emit: Callable[[AnyEvent], None], labels: Labels) -> Callable[[AnyEvent], None]:
    """Wrap `emit` to attach each value's label, so that the server need not know the probe."""

    def emit_labelled(event: AnyEvent) -> None:
        if isinstance(event, Value) and (label := labels.get(event.qualify(event.name))):
            event = event.model_copy(update={"label": label.title, "help": label.help})
        emit(event)

    return emit_labelled
