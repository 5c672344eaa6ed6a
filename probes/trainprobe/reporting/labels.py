"""What a probe's values are called, and what they mean."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from trainprobe.reporting.events import AnyEvent, Value


class Label(NamedTuple):
    title: str
    #: One sentence, for someone who has not read the docs.
    help: str


#: By the value's name, which for a stage's is `stage/name`.
Labels = Mapping[str, Label]


def of_stage(stage: str, labels: Labels) -> Labels:
    return {f"{stage}/{name}": label for name, label in labels.items()}


def with_labels(emit: Callable[[AnyEvent], None], labels: Labels) -> Callable[[AnyEvent], None]:
    """A value carries its label, so that the server and the pages need not know the probe."""

    def pass_on(event: AnyEvent) -> None:
        if isinstance(event, Value) and (label := labels.get(event.qualify(event.name))):
            event = event.model_copy(update={"label": label.title, "help": label.help})
        emit(event)

    return pass_on
