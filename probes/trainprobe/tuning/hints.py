"""Hints about likely mistakes in a space. None is certain enough to refuse the study."""

import re

from trainprobe.tuning.space import Range
from trainprobe.tuning.trial import Start

# Uniform sampling covers a range badly once its ends differ by this factor.
_WIDE_RATIO = 100
_LR_NAME = re.compile(r"[-+]*(\w+\.)*(lr|learning.?rate)", re.IGNORECASE)


def hints_about(start: Start) -> list[str]:
    hints = []
    for name, values in start.space.items():
        if (
            isinstance(values, Range)
            and not values.log
            and 0 < _WIDE_RATIO * values.low <= values.high
        ):
            hints.append(
                f"`{name}` is sampled uniformly, so few trials will be below {values.high / 10:g}. "
                f"To sample on a log scale, write `{name}=log:{values.low:g}..{values.high:g}`."
            )
        is_probed = start.lengths[1:] and not start.commands
        if is_probed and "lr" not in start.space and _LR_NAME.fullmatch(name):
            hints.append(
                f"`{name}` looks like the learning rate, but is tuned like any other setting. "
                "Name it `lr` to start from a learning rate search, and to have it rescaled for "
                "short trials."
            )
    return hints
