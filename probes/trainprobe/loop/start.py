"""Setting a Python process of the command up, before its script runs. Torch may never come."""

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
from trainprobe.loop.flags import FlagFinder
from trainprobe.loop.order import Order

_UNLIKELY_SEED = 0x7A1B3C5D


def install(text: str) -> None:
    order, flags = Order(*json.loads(text)), FlagFinder()
    # A script that seeds nothing starts alike each time, but not from a seed that it might pick.
    seed = (order.seed + _UNLIKELY_SEED) % 2**32
    random.seed(seed)
    on_import("numpy.random", lambda module: module.seed(seed))
    on_import("torch", lambda _: _install_in_torch(order, flags, seed))


def _install_in_torch(order: Order, flags: FlagFinder, seed: int) -> None:
    import torch

    from trainprobe.loop.inspection import Inspection

    torch.manual_seed(seed)
    Inspection(order, flags)
    threading.Thread(target=_end_with, args=[order.parent], daemon=True).start()
    itertools.cycle = _Cycle  # type: ignore[misc]

    def join(init: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Ranks that the script does not seed differ in the real run, so they do here."""
        init(*args, **kwargs)
        if torch.initial_seed() == seed:
            torch.manual_seed(seed + torch.distributed.get_rank())

    wrap("torch.distributed:init_process_group", join)


def _end_with(parent: int) -> None:
    """A probe that is killed cannot end its command."""
    while True:
        time.sleep(1)
        try:
            os.kill(parent, 0)
        except ProcessLookupError:
            os._exit(1)


class _Cycle(itertools.cycle):  # type: ignore[type-arg]
    """The real one keeps a loader's first pass, and never asks the loader for a batch again."""

    def __new__(cls, iterable: Any, /) -> Any:
        if isinstance(iterable, sys.modules["torch"].utils.data.DataLoader):
            return itertools.chain.from_iterable(itertools.repeat(iterable))
        return super().__new__(cls, iterable)
