"""The numbers that a script's command line can set, and how each is spelled there."""

import argparse
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

from trainprobe.hook.patching import wrap
from trainprobe.loop.variables import Variables

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")


@dataclass(frozen=True, kw_only=True)
class Flag:
    name: str
    #: `None` for a flag that was not given and has no default.
    value: float | None
    #: Each way to write it, such as `--lr` or `model.lr`. A new one is written in the first.
    flags: tuple[str, ...]
    #: Whether it is written as one word, `flag=value`.
    is_joined: bool = True
    #: Whether a new one must stand before the others, as before a subcommand.
    goes_first: bool = False
    #: For a variable, which the script may or may not let be set: the number of its scope.
    scope: int | None = None
    #: For a number that stands alone among the arguments: its index.
    place: int | None = None
    #: For a flag that takes no number: its value, in words.
    text: str | None = None
    #: For a switch, which `true` gives and `false` takes away: what stands for `false`, if any.
    off: tuple[str, ...] | None = None

    @property
    def is_declared(self) -> bool:
        """Whether a parser offers it."""
        return self.scope is None

    @property
    def word(self) -> str:
        """The last part of the name, in snake case."""
        last = self.name.rpartition(".")[2].strip("-").replace("-", "_")
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", last).lower()

    @property
    def number(self) -> float:
        return self.value or 0

    def is_in(self, args: Sequence[str]) -> bool:
        return self.place is not None or any(w.partition("=")[0] in self.flags for w in args)

    def set(self, args: Sequence[str], text: str) -> list[str]:
        """The arguments with this value: where the flag stands already, or else at the end.

        >>> flag = Flag(name="lr", value=0.1, flags=("--lr", "-l"), is_joined=False)
        >>> flag.set(["-l", "1", "--lr=2", "--epochs", "3"], "0.5")
        ['-l', '0.5', '--lr=0.5', '--epochs', '3']
        >>> flag.set(["--epochs", "3"], "0.5")
        ['--epochs', '3', '--lr', '0.5']
        """
        words, is_there = list(args), False
        if self.place is not None:
            return [*words[: self.place], text, *words[self.place + 1 :]]
        end = words.index("--") if "--" in words else len(words)
        if self.off is not None:
            kept = [word for word in words[:end] if word not in (*self.flags, *self.off)]
            switch = (self.flags if text.lower() == "true" else self.off)[:1]
            return (
                [*switch, *kept, *words[end:]]
                if self.goes_first
                else [*kept, *switch, *words[end:]]
            )
        for index, word in enumerate(args[:end]):
            flag, equals, _ = word.partition("=")
            if flag.lstrip("+") in self.flags and (equals or index + 1 < end):
                words[index + (not equals)] = f"{flag}={text}" if equals else text
                is_there = True
        new = [f"{self.flags[0]}={text}"] if self.is_joined else [self.flags[0], text]
        end = 0 if self.goes_first else end
        return words if is_there else [*words[:end], *new, *words[end:]]


class FlagFinder:
    """Looks on while the script reads its arguments and its config files."""

    def __init__(self) -> None:
        self._parsed: dict[str, Flag] = {}
        #: The flags that argparse offers for words, and its switches. Only a study sets those.
        self.others: list[Flag] = []
        self.config_files: list[str] = []
        wrap("argparse:ArgumentParser.parse_known_args", self._parse)
        for name in ("builtins:open", "io:open"):
            wrap(name, self._open)

    def found(self, frames: list[FrameType], variables: Variables) -> list[Flag]:
        held = [value for frame in frames[::-1] for value in frame.f_locals.values()]
        held += [value for _, value in variables.items()]
        held.append(getattr(sys.modules.get("absl.flags"), "FLAGS", None))
        declared = dict(self._parsed)
        for value in {id(value): value for value in reversed(held)}.values():
            declared = {flag.name: flag for flag in _declared_by(value)} | declared
        guessed: dict[str, Flag] = {}
        for flag in (*self._guess(variables), *_written_in(sys.argv[1:])):
            guessed.setdefault(flag.flags[0], flag)
        return [*declared.values(), *guessed.values()]

    def _guess(self, variables: Variables) -> list[Flag]:
        """Each variable, spelled as the script's other settings are."""
        args = sys.argv[1:]
        # Beside a parser's own flags, a setting usually comes as a bare `name=value`.
        is_bare = self._parsed or any(re.match(r"[\w.]+=", word) for word in args)
        is_bare = is_bare and not any(re.match(r"--\w+\.", word) for word in args)
        found = []
        for scope, name, value, holder in variables.settings():
            is_yacs = isinstance(holder, dict) and type(holder).__name__ == "CfgNode"
            flags = (name if is_bare or is_yacs else f"--{name}",)
            found.append(
                Flag(name=name, value=value, flags=flags, is_joined=not is_yacs, scope=scope)
            )
        # A variable that repeats a nested setting was most likely read from it.
        return sorted(found, key=lambda flag: "." not in flag.name)

    def _open(self, real: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = real(file, mode, *args, **kwargs)
        if "r" in mode and str(file).endswith(_CONFIG_SUFFIXES) and len(self.config_files) < 100:
            self.config_files.append(str(Path(str(file)).absolute()))
        return opened

    def _parse(self, parse: Any, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
        result = parse(parser, *args, **kwargs)
        takes_rest = any(a.nargs in (argparse.PARSER, argparse.REMAINDER) for a in parser._actions)
        for action in parser._actions:
            value = given = getattr(result[0], action.dest, None)
            is_open = value is None and action.type in (float, int)
            value = value[0] if type(value) is list and len(value) == 1 else value
            value = _fraction(value) if type(value) is str else value
            is_single = action.nargs in (None, "?", "+", "*", 1)
            if action.option_strings and is_single and (_is_number(value) or is_open):
                flags = sorted(action.option_strings, key=lambda flag: not flag.startswith("--"))
                self._parsed[action.dest] = Flag(
                    name=action.dest,
                    value=value,
                    flags=tuple(flags),
                    is_joined=False,
                    goes_first=takes_rest,
                )
            elif action.option_strings and (other := _other_flag(action, given)):
                self.others.append(replace(other, goes_first=takes_rest))
        return result


def _other_flag(action: argparse.Action, value: object) -> Flag | None:
    flags = tuple(sorted(action.option_strings, key=lambda flag: not flag.startswith("--")))
    if isinstance(action, argparse.BooleanOptionalAction):
        off = tuple(flag for flag in flags if flag.startswith("--no-"))
        on = tuple(flag for flag in flags if flag not in off) or flags
        text = None if value is None else str(value)
        return Flag(name=on[0], value=None, flags=on, text=text, off=off)
    if action.nargs == 0 and type(action.const) is bool:
        return Flag(name=flags[0], value=None, flags=flags, text=str(value is action.const), off=())
    if action.nargs in (None, "?") and isinstance(value, str | bool | None):
        text = None if value is None else str(value)
        return Flag(name=action.dest, value=None, flags=flags, is_joined=False, text=text)
    return None


def _declared_by(holder: object) -> Iterator[Flag]:
    """By the names of their classes, since none of these libraries need be installed."""
    kinds = {kind.__name__ for kind in type(holder).__mro__}
    found: Any = holder
    if "DictConfig" in kinds and found._get_parent() is None:
        for name, value in _numbers_in(sys.modules["omegaconf"].OmegaConf.to_container(found)):
            yield Flag(name=name, value=value, flags=(name,))
    elif "LightningCLI" in kinds:
        config = found.config[found.subcommand] if found.subcommand else found.config
        for name, value in _numbers_in(config.as_dict()):
            flags = (f"--{name}", f"--{name.replace('.init_args', '')}")
            yield Flag(name=name, value=value, flags=flags)
    elif "FlagValues" in kinds:  # Abseil's, where a flag may hold a whole ConfigDict
        given = {name: found[name].value for name in found}
        given = {n: v.to_dict() if hasattr(v, "to_dict") else v for n, v in given.items()}
        for name, value in _numbers_in(given):
            yield Flag(name=name, value=value, flags=(f"--{name}",))
    elif "Context" in kinds:
        with suppress(AttributeError):  # it is not Click's or Typer's
            for option in found.command.params:
                if _is_number(value := found.params.get(option.name)) and option.opts[0][0] == "-":
                    flags = tuple(sorted(option.opts, key=len, reverse=True))
                    yield Flag(name=option.name, value=value, flags=flags, is_joined=False)


def _written_in(args: Sequence[str]) -> Iterator[Flag]:
    """The fractions among the arguments, whatever it is that reads them."""
    for index, (before, word) in enumerate(zip(["", *args], args, strict=False)):
        flag, _, text = word.rpartition("=")
        if (value := _fraction(text)) is None:
            continue
        if flag := flag or (before if re.fullmatch(r"-+[a-zA-Z][\w.-]*", before) else ""):
            yield Flag(name=flag, value=value, flags=(flag,), scope=-1)
        else:
            name = f"argument {index + 1}"
            yield Flag(name=name, value=value, flags=(name,), scope=-1, place=index)


def _fraction(text: str) -> float | None:
    """
    >>> [_fraction(text) for text in ("1e-3", ".5", "12", "nan", "v1.0")]
    [0.001, 0.5, None, None, None]
    """
    is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text, re.IGNORECASE)
    return float(text) if is_number and not text.isdigit() else None


def _numbers_in(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _numbers_in(value, f"{prefix}{key}.")
        elif _is_number(value):
            yield f"{prefix}{key}", value


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
