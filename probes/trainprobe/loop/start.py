"""Setting up each Python process of a probed command, before its script runs.

The process may be a launcher that never imports torch, so most of this waits for that import.
"""

import itertools
import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from trainprobe.hook.patching import on_import, wrap
from trainprobe.loop.flag_finder import FlagFinder
from trainprobe.loop.start_options import StartOptions

_UNLIKELY_SEED = 0x7A1B3C5D


def install(text: str) -> None:
    """Install the hooks. `text` is a `StartOptions` as JSON. `hook/startup.py` calls this."""
    options, flags = StartOptions(*json.loads(text)), FlagFinder()
    # An unseeded script must start the same way each time, from a seed that it would not pick.
    seed = (options.seed + _UNLIKELY_SEED) % 2**32
    random.seed(seed)
    on_import("numpy.random", lambda module: module.seed(seed))
    on_import("torch", lambda _: _install_in_torch(options, flags, seed))


def _install_in_torch(options: StartOptions, flags: FlagFinder, seed: int) -> None:
    import torch

    from trainprobe.loop.inspection import Inspection

    torch.manual_seed(seed)
    Inspection(options, flags)
    threading.Thread(target=_exit_with_parent, args=[options.parent], daemon=True).start()
    itertools.cycle = _Cycle  # type: ignore[misc]

    def init_and_reseed(init: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Give unseeded ranks different seeds, as they would have in the real run."""
        init(*args, **kwargs)
        if torch.initial_seed() == seed:
            torch.manual_seed(seed + torch.distributed.get_rank())

    wrap("torch.distributed:init_process_group", init_and_reseed)


def _exit_with_parent(parent: int) -> None:
    """Exit when the probe's process is gone. If it was killed, it could not stop this one."""
    while True:
        time.sleep(1)
        try:
            os.kill(parent, 0)
        except ProcessLookupError:
            os._exit(1)


class _Cycle(itertools.cycle):  # type: ignore[type-arg]
    """Replaces `itertools.cycle`, which would keep a loader's first epoch and never fetch again."""

    def __new__(cls, iterable: Any, /) -> Any:
        if isinstance(iterable, sys.modules["torch"].utils.data.DataLoader):
            return itertools.chain.from_iterable(itertools.repeat(iterable))
        return super().__new__(cls, iterable)
