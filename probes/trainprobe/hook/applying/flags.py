"""The flags, as they reach each process. `Overrides`, in the service's schemas, checks them."""

from typing import NamedTuple, NoReturn

from .. import channel


class Flags(NamedTuple):
    lr: float | None = None
    own_lr: float | None = None
    decay: str | None = None
    warmup: int | None = None
    run_steps: int | None = None
    start_step: int | None = None
    grow_batch: int | None = None
    clip: float | None = None
    weight_decay: float | None = None
    guard: bool = False
    watch: bool = False

    @property
    def sets_rate(self) -> bool:
        return bool(self.lr or self.decay or self.warmup or self.grow_batch)


#: Why this process is ending, if the flags are the reason.
causes: list[str] = []


def stop(cause: str) -> NoReturn:
    """Many loops catch an `Exception` and carry on, but few catch this."""
    causes.append(cause)
    channel.fail(cause)
    raise SystemExit(f"trainprobe: {cause}")
