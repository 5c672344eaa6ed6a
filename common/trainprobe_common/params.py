"""Parsing params that are typed on the command line or in the dashboard's form."""

import ast
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from trainprobe import OptionError
from trainprobe.tuning.space import grid_of, size_of
from trainprobe_common import limits

_QUOTED = r"""(?<!\w)(?:"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?)"""
_FLAG = r"(?:(?:-p|--param)\s+)?"
_BETWEEN_PAIRS = rf"(?<![\s,;])[\s,;]+{_FLAG}(?=[^\W\d][\w-]*\s*=)"


def parse_params(pairs: Iterable[str] | None) -> dict[str, Any]:
    params = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name.isidentifier():
            raise OptionError(f"`{pair}` is not NAME=VALUE. Write it as in width=256.")
        params[name] = parse_value(text)
    return params


def parse_text(text: str) -> dict[str, Any]:
    r"""Parse NAME=VALUE pairs, with any number of them on a line.

    >>> parse_text("a=8 act=tanh\nbetas = (0.9, 0.95), note='b=1 c=2'")
    {'a': 8, 'act': 'tanh', 'betas': [0.9, 0.95], 'note': 'b=1 c=2'}
    """
    lines = (line.strip().rstrip("\\,; ") for line in text.lstrip("\ufeff").split("\n"))
    pairs = (pair for line in lines for pair in _split(f" {line}", _BETWEEN_PAIRS))
    parts = (pair.strip().partition("=") for pair in pairs if pair.strip())
    return parse_params(name + equals + value.strip() for name, equals, value in parts)


def parse_grid(axes: list[str]) -> list[dict[str, Any]]:
    """Return every combination of the values of axes such as `width=128,256`."""
    space: dict[str, list[Any]] = {}
    for name, equals, text in (axis.partition("=") for axis in axes):
        for word in _split(text, ","):
            [(param, value)] = parse_params([f"{name}{equals}{word}"]).items()
            space.setdefault(param, []).append(value)
    if (count := size_of(space)) > limits.GRID_RUNS:
        raise OptionError(
            f"This grid has {count:,} runs, and the limit is {limits.GRID_RUNS}. Trim it."
        )
    return grid_of(space)


def parse_value(text: str) -> Any:
    """Parse a JSON or Python literal. Anything else is returned as a string."""
    for read in (json.loads, ast.literal_eval):
        try:
            value = read(text.strip())
            if isinstance(value, tuple) and not text.strip().startswith("("):
                break
            value = _tuples_to_lists(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, float) and not math.isfinite(value):
            return text
        if isinstance(value, bool | int | float | str | list | dict | None):
            return value
    if re.fullmatch(r"\s*[-+]?\d+(,\d+)+([eE][-+]?\d+)?\s*", text):
        raise OptionError(
            f"`{text}` could be one number or several. Write a decimal with a point, "
            "and a list in brackets, as in [128,256]."
        )
    return text


def _tuples_to_lists(value: Any) -> Any:
    """Replace tuples with lists, since JSON has no tuples."""
    if isinstance(value, dict):
        return {key: _tuples_to_lists(item) for key, item in value.items()}
    return list(map(_tuples_to_lists, value)) if isinstance(value, list | tuple) else value


def _split(text: str, separator: str) -> Iterator[str]:
    """Split at each match of `separator` that is outside quotes and brackets."""
    start = depth = 0
    for found in re.finditer(rf"{_QUOTED}|([(\[{{])|([)\]}}])|({separator})", text):
        depth += bool(found[1]) - bool(found[2])
        if found[3] and not depth:
            yield text[start : found.start()]
            start = found.end()
    yield text[start:]
