"""Puts a trial's settings into its command line."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from trainprobe.reporting.events import Finding

#: The placeholders for a trial's seed, and for its length in the script's epochs or steps.
SEED, LENGTH = "seed", "run length"
NO_SEED = Finding(
    code="study_no_seed",
    severity="warning",
    message="The command is not given a seed, so the final check cannot use a new one. If the "
    "script sets a fixed seed, a lucky result will look like a real gain. Add {seed} to the "
    "command, as in --seed {seed}.",
)
_PLACEHOLDER = re.compile(r"\{([^{}]{1,100})\}")


class SettableFlag(Protocol):
    def set(self, args: Sequence[str], text: str) -> list[str]: ...


def with_settings(
    words: Sequence[str],
    settings: Mapping[str, object],
    flags: Mapping[str, SettableFlag] | None = None,
) -> list[str]:
    """Return the command with these settings.

    With `flags`, each setting is passed through its flag. Otherwise it replaces its `{name}`. An
    argument that becomes empty is dropped, and `{*name}` becomes one argument per list item.

    >>> with_settings(["--lr={lr}", "{name}", "{other}"], {"lr": 0.1, "name": "a; {lr}"})
    ['--lr=0.1', 'a; {lr}', '{other}']
    >>> with_settings(["{switch}", "--sizes", "{*sizes}"], {"switch": "", "sizes": "[8, 16]"})
    ['--sizes', '8', '16']
    """
    if flags is None:
        return [filled for word in words for filled in _fill(word, settings)]
    for name in filter(settings.__contains__, flags):
        words = flags[name].set(words, str(settings[name]))
    return list(words)


def _fill(word: str, settings: Mapping[str, object]) -> list[str]:
    if word.startswith("{*") and word.endswith("}") and word[2:-1] in settings:
        items = str(settings[word[2:-1]]).strip("[]()").split(",")
        return [item.strip().strip("'\"") for item in items if item.strip()]
    filled = _PLACEHOLDER.sub(lambda match: str(settings.get(match[1], match[0])), word)
    return [filled] if filled or not word else []


def placeholders(command: Sequence[str]) -> set[str]:
    return {name.removeprefix("*") for word in command for name in _PLACEHOLDER.findall(word)}


def stray_placeholders(command: Sequence[str], names: Collection[str]) -> list[str]:
    """Return the placeholders that make up a whole value, but that nothing will fill.

    >>> stray_placeholders(["{lr}", "--wd={wd}", "{output}", "print(f'{x}')"], ["lr"])
    ['wd']
    """
    found = (re.fullmatch(r"(?:[-+\w.]+=)?\{(\w+)\}", word) for word in command)
    return [match[1] for match in found if match and match[1] not in (*names, SEED, "output")]
