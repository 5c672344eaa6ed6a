"""From a trial's settings to the words of its command."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from trainprobe.reporting.events import Finding

#: The placeholders for a trial's seed, and for its length in the script's own unit.
SEED, LENGTH = "seed", "run length"
NO_SEED = Finding(
    code="study_no_seed",
    severity="warning",
    message="No seed is passed to the command, so the check only repeats the winner. If the script "
    "seeds itself, that cannot tell luck from gain. Pass {seed} to it.",
)
_PLACEHOLDER = re.compile(r"\{([^{}]{1,100})\}")


class Flag(Protocol):
    def set(self, args: Sequence[str], text: str) -> list[str]: ...


def with_settings(
    words: Sequence[str], settings: Mapping[str, object], flags: Mapping[str, Flag] | None = None
) -> list[str]:
    """A script's settings go to those of its `flags` that were found. Any other command has none,
    and its settings fill each `{name}`. An empty value that is a whole word leaves no word, and
    `{*name}` gives one for each item of a list.

    >>> with_settings(["--lr={lr}", "{name}", "{other}"], {"lr": 0.1, "name": "a; {lr}"})
    ['--lr=0.1', 'a; {lr}', '{other}']
    >>> with_settings(["{switch}", "--sizes", "{*sizes}"], {"switch": "", "sizes": "[8, 16]"})
    ['--sizes', '8', '16']
    """
    if flags is None:
        return [filled for word in words for filled in _filled(word, settings)]
    for name in filter(settings.__contains__, flags):
        words = flags[name].set(words, str(settings[name]))
    return list(words)


def _filled(word: str, settings: Mapping[str, object]) -> list[str]:
    if word.startswith("{*") and word.endswith("}") and word[2:-1] in settings:
        items = str(settings[word[2:-1]]).strip("[]()").split(",")
        return [item.strip().strip("'\"") for item in items if item.strip()]
    filled = _PLACEHOLDER.sub(lambda at: str(settings.get(at[1], at[0])), word)
    return [filled] if filled or not word else []


def placeholders(command: Sequence[str]) -> set[str]:
    return {name.removeprefix("*") for word in command for name in _PLACEHOLDER.findall(word)}


def stray_placeholders(command: Sequence[str], names: Collection[str]) -> list[str]:
    """Those that stand for a whole value, and that nothing will fill.

    >>> stray_placeholders(["{lr}", "--wd={wd}", "{output}", "print(f'{x}')"], ["lr"])
    ['wd']
    """
    found = (re.fullmatch(r"(?:[-+\w.]+=)?\{(\w+)\}", word) for word in command)
    return [at[1] for at in found if at and at[1] not in (*names, SEED, "output")]
