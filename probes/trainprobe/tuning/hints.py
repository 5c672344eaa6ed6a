"""What a space may not mean as it is written. None of it is sure enough to refuse the study."""

import re

from trainprobe.tuning.space import Range
from trainprobe.tuning.trial import Start

# From this ratio of its ends, a range spans more scales than even draws can cover.
_WIDE = 100
_RATE = re.compile(r"[-+]*(\w+\.)*(lr|learning.?rate)", re.IGNORECASE)


def hints_about(start: Start) -> list[str]:
    hints = []
    for name, values in start.space.items():
        if isinstance(values, Range) and not values.log and 0 < _WIDE * values.low <= values.high:
            hints.append(
                f"`{name}` is drawn evenly, so few trials go below {values.high / 10:g}. "
                f"`{name}=log:{values.low:g}..{values.high:g}` would try each scale alike."
            )
        is_probed = start.lengths[1:] and not start.commands
        if is_probed and "lr" not in start.space and _RATE.fullmatch(name):
            hints.append(
                f"`{name}` is tuned like any other setting. Named `lr`, it would start from the "
                "rate search, and be carried from short trials to long ones."
            )
    return hints
