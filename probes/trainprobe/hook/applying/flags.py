"""The flags of `exec` and `launch`, as each process receives them.

They have already been validated by `Overrides`, in `trainprobe_common.schemas`.
"""

from typing import NamedTuple, NoReturn

from .. import channel


class ExecFlags(NamedTuple):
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
    def sets_lr(self) -> bool:
        return bool(self.lr or self.decay or self.warmup or self.grow_batch)


#: Why this process is ending, if the flags are the reason.
stop_causes: list[str] = []


def stop(cause: str) -> NoReturn:
    """Fail the run and exit. Many loops catch `Exception` and carry on, but few catch an exit."""
    stop_causes.append(cause)
    channel.report_failure(cause)
    raise SystemExit(f"trainprobe: {cause}")
