"""From a trial's settings to the words of its command."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from trainprobe.tuning.space import Settings

#: The placeholder for a trial's seed.
SEED = "seed"
_PLACEHOLDER = re.compile(r"\{([^{}]{1,100})\}")


class Flag(Protocol):
    def set(self, args: Sequence[str], text: str) -> list[str]: ...


def with_settings(
    words: Sequence[str], settings: Settings, flags: Mapping[str, Flag] | None = None
) -> list[str]:
    """A script's settings go to those of its `flags` that were found. Any other command has none,
    and its settings fill each `{name}`.

    >>> with_settings(["--lr={lr}", "{name}", "{other}"], {"lr": 0.1, "name": "a; {lr}"})
    ['--lr=0.1', 'a; {lr}', '{other}']
    """
    if flags is None:
        return [_PLACEHOLDER.sub(lambda at: str(settings.get(at[1], at[0])), w) for w in words]
    for name in filter(settings.__contains__, flags):
        words = flags[name].set(words, str(settings[name]))
    return list(words)


def placeholders(command: Sequence[str]) -> set[str]:
    return {name for word in command for name in _PLACEHOLDER.findall(word)}


def stray_placeholders(command: Sequence[str], names: Collection[str]) -> list[str]:
    """Those that stand for a whole value, and that nothing will fill.

    >>> stray_placeholders(["{lr}", "--wd={wd}", "{output}", "print(f'{x}')"], ["lr"])
    ['wd']
    """
    found = (re.fullmatch(r"(?:[-+\w.]+=)?\{(\w+)\}", word) for word in command)
    return [at[1] for at in found if at and at[1] not in (*names, SEED, "output")]
