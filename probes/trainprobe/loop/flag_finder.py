"""Finding the settings that a script's command line can change, and how each is written."""

import argparse
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from trainprobe.hook.patching import wrap
from trainprobe.loop.flags import Flag
from trainprobe.loop.variables import Variables

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")


class FlagFinder:
    """Watches the script parse its arguments and open its config files."""

    def __init__(self) -> None:
        self._parsed: dict[str, Flag] = {}
        #: The switches and text options of argparse. Only a study sets these.
        self.others: list[Flag] = []
        self.config_files: list[str] = []
        wrap("argparse:ArgumentParser.parse_known_args", self._parse)
        for name in ("builtins:open", "io:open"):
            wrap(name, self._open)

    def found(self, frames: list[FrameType], variables: Variables) -> list[Flag]:
        """Return the flags that take a number: the declared ones, and then the guessed ones."""
        held = [value for frame in frames[::-1] for value in frame.f_locals.values()]
        held += [value for _, value in variables.items()]
        held.append(getattr(sys.modules.get("absl.flags"), "FLAGS", None))
        declared = dict(self._parsed)
        for value in {id(value): value for value in reversed(held)}.values():
            declared = {flag.name: flag for flag in _declared_by(value)} | declared
        guessed: dict[str, Flag] = {}
        for flag in (*self._guess(variables), *_written_in(sys.argv[1:])):
            guessed.setdefault(flag.spellings[0], flag)
        return [*declared.values(), *guessed.values()]

    def _guess(self, variables: Variables) -> list[Flag]:
        """Guess a flag for each numeric variable, in the style of the script's other arguments."""
        args = sys.argv[1:]
        # Beside a parser's own flags, a setting usually comes as a bare `name=value`.
        is_bare = self._parsed or any(re.match(r"[\w.]+=", word) for word in args)
        is_bare = is_bare and not any(re.match(r"--\w+\.", word) for word in args)
        found = []
        for scope, name, value, holder in variables.settings():
            is_yacs = isinstance(holder, dict) and type(holder).__name__ == "CfgNode"
            flags = (name if is_bare or is_yacs else f"--{name}",)
            found.append(
                Flag(name=name, value=value, spellings=flags, is_joined=not is_yacs, scope=scope)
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
            is_unset = value is None and action.type in (float, int)
            value = value[0] if type(value) is list and len(value) == 1 else value
            value = _parse_float(value) if type(value) is str else value
            is_single = action.nargs in (None, "?", "+", "*", 1)
            if action.option_strings and is_single and (_is_number(value) or is_unset):
                flags = sorted(action.option_strings, key=lambda flag: not flag.startswith("--"))
                self._parsed[action.dest] = Flag(
                    name=action.dest,
                    value=value,
                    spellings=tuple(flags),
                    is_joined=False,
                    goes_first=takes_rest,
                )
            elif action.option_strings and (other := _other_flag(action, given)):
                self.others.append(replace(other, goes_first=takes_rest))
        return result


def _other_flag(action: argparse.Action, value: object) -> Flag | None:
    """Return the flag for a switch or a text option, if the action is one."""
    flags = tuple(sorted(action.option_strings, key=lambda flag: not flag.startswith("--")))
    if isinstance(action, argparse.BooleanOptionalAction):
        off = tuple(flag for flag in flags if flag.startswith("--no-"))
        on = tuple(flag for flag in flags if flag not in off) or flags
        text = None if value is None else str(value)
        return Flag(name=on[0], value=None, spellings=on, text=text, off=off)
    if action.nargs == 0 and type(action.const) is bool:
        return Flag(
            name=flags[0], value=None, spellings=flags, text=str(value is action.const), off=()
        )
    if action.nargs in (None, "?") and isinstance(value, str | bool | None):
        text = None if value is None else str(value)
        return Flag(name=action.dest, value=None, spellings=flags, is_joined=False, text=text)
    return None


def _declared_by(holder: object) -> Iterator[Flag]:
    """Yield the flags of an OmegaConf, LightningCLI, Abseil or Click object.

    Classes are recognized by name, since none of these libraries need be installed.
    """
    kinds = {kind.__name__ for kind in type(holder).__mro__}
    found: Any = holder
    if "DictConfig" in kinds and found._get_parent() is None:
        for name, value in _numbers_in(sys.modules["omegaconf"].OmegaConf.to_container(found)):
            yield Flag(name=name, value=value, spellings=(name,))
    elif "LightningCLI" in kinds:
        config = found.config[found.subcommand] if found.subcommand else found.config
        for name, value in _numbers_in(config.as_dict()):
            flags = (f"--{name}", f"--{name.replace('.init_args', '')}")
            yield Flag(name=name, value=value, spellings=flags)
    elif "FlagValues" in kinds:  # Abseil's, where a flag may hold a whole ConfigDict
        given = {name: found[name].value for name in found}
        given = {n: v.to_dict() if hasattr(v, "to_dict") else v for n, v in given.items()}
        for name, value in _numbers_in(given):
            yield Flag(name=name, value=value, spellings=(f"--{name}",))
    elif "Context" in kinds:
        with suppress(AttributeError):  # it is not Click's or Typer's
            for option in found.command.params:
                if _is_number(value := found.params.get(option.name)) and option.opts[0][0] == "-":
                    flags = tuple(sorted(option.opts, key=len, reverse=True))
                    yield Flag(name=option.name, value=value, spellings=flags, is_joined=False)


def _written_in(args: Sequence[str]) -> Iterator[Flag]:
    """Yield a flag for each float among the arguments, for scripts that parse them by hand."""
    for index, (before, word) in enumerate(zip(["", *args], args, strict=False)):
        flag, _, text = word.rpartition("=")
        if (value := _parse_float(text)) is None:
            continue
        if flag := flag or (before if re.fullmatch(r"-+[a-zA-Z][\w.-]*", before) else ""):
            yield Flag(name=flag, value=value, spellings=(flag,), scope=-1)
        else:
            name = f"argument {index + 1}"
            yield Flag(name=name, value=value, spellings=(name,), scope=-1, place=index)


def _parse_float(text: str) -> float | None:
    """Parse a number that has a decimal point or an exponent.

    >>> [_parse_float(text) for text in ("1e-3", ".5", "12", "nan", "v1.0")]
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
