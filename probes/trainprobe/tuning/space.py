"""The settings that a study may change, and the values that each may take."""

import ast
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trainprobe.errors import suggest
from trainprobe.reporting.wire import Scalar

MAX_SETTINGS, MAX_CHOICES = 20, 100
SCHEDULES = ("cosine", "linear", "constant", "wsd")
#: The settings that trainprobe can apply to any workload, each with its min and max.
BUILT_IN = {
    "lr": (1e-30, 1e30),
    "weight_decay": (0, 1e30),
    "beta1": (0, 0.999999),
    "beta2": (0, 0.999999),
    "warmup": (0, 0.9),
    "clip": (1e-30, 1e30),
    "schedule": None,
}
_FILE = r"[\w./-]{1,100}\.(?:ya?ml|json):"
_NAME = re.compile(rf"({_FILE}|-{{1,2}}|\+{{1,2}})?[A-Za-z_][\w.-]{{0,79}}", re.ASCII)
_QUOTED = re.compile(r"""^(['"])(.*)\1$""")
_NUMBER = re.compile(
    r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?",
    re.IGNORECASE | re.ASCII,
)
_NEXT_ENTRY = re.compile(rf"(?<![\s;,])[\s;,]*\s(?=(?:{_FILE})?[-+]*[A-Za-z_][\w.-]*=)")
_FORMS = "Write 0..0.3, log:1e-5..1e-2, 1..8, or choices such as relu,gelu"


@dataclass(frozen=True, kw_only=True)
class Range:
    low: float
    high: float
    log: bool = False
    integer: bool = False

    def __contains__(self, value: Any) -> bool:
        is_number = type(value) in ((int,) if self.integer else (int, float))
        return is_number and self.low <= value <= self.high

    def position(self, value: float) -> float:
        """Return where the value lies in the range, from 0 to 1, on the range's scale."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def clamp(self, value: float) -> float:
        return self.rounded(min(self.high, max(self.low, value)))

    def rounded(self, value: float) -> float:
        """Round to three digits, or to more if the range is narrow, as it is for beta2."""
        if self.integer:
            return round(value)
        share = (self.high - self.low) / max(abs(self.high), abs(self.low))
        digits = 3 + max(0, math.floor(-math.log10(share)))
        return min(self.high, max(self.low, float(f"{value:.{digits}g}")))


#: A range, or the choices.
Dimension = Range | tuple[Scalar, ...]
Space = dict[str, Dimension]
Settings = dict[str, Scalar]


def as_entries(given: Any) -> Any:
    """Convert a space to `name=values` strings. Raise `ValueError` if it is invalid.

    >>> as_entries({"dropout": "0..0.3", "act": ["relu", "gelu"]}), as_entries("a=1,2 b=0..1")
    (('dropout=0..0.3', 'act=relu,gelu'), ('a=1,2', 'b=0..1'))
    """
    if isinstance(given, Mapping):
        given = [f"{name}={_as_text(name, values)}" for name, values in given.items()]
    if isinstance(given, str):
        given = [given]
    if isinstance(given, Sequence) and all(isinstance(entry, str) for entry in given):
        entries = (entry for text in given for entry in _NEXT_ENTRY.split(text[:100_000]))
        given = tuple(filter(None, map(str.strip, entries)))
        parse_space(given)
    return given


def parse_space(entries: Sequence[str]) -> Space:
    """Parse `name=values` strings. Raise `ValueError` if one is invalid.

    >>> parse_space(["rank=4,8", "lr=log:1e-4..1"])
    {'rank': (4, 8), 'lr': Range(low=0.0001, high=1.0, log=True, integer=False)}
    """
    if len(entries) > MAX_SETTINGS:
        raise ValueError(f"a study can tune at most {MAX_SETTINGS} settings, not {len(entries)}")
    space: Space = {}
    for entry in entries:
        name, equals, text = (part.strip() for part in entry.partition("="))
        if not (equals and _NAME.fullmatch(name)):
            raise ValueError(f"`{entry[:80]}` should be a name, `=` and its values. {_FORMS}")
        if name in space:
            raise ValueError(f"`{name}` is given twice")
        try:
            is_range = _is_range(text)
            space[name] = _range(text, name in BUILT_IN) if is_range else tuple(_choices(text))
        except ValueError as error:
            raise ValueError(f"`{name}` {error}") from None
    return space


def size_of(space: Mapping[str, Range | Sequence[Any]]) -> float:
    return math.prod(
        (d.high - d.low + 1 if d.integer else math.inf) if isinstance(d, Range) else len(d)
        for d in space.values()
    )


def grid_of(space: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Return every combination of the choices."""
    return [dict(zip(space, cell, strict=True)) for cell in itertools.product(*space.values())]


def check_built_in(space: Space) -> None:
    """Raise `ValueError` if a workload's built-in settings cannot take these values."""
    for name, dimension in space.items():
        values = (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension
        escape = (
            f"If you mean your code's setting of that name, write `--{name}` or `params.{name}`"
        )
        if re.split(r"[.:]", name.lstrip("-+"))[-1] == "seed":
            raise ValueError(f"`{name}` cannot be tuned, because the best seed is only luck")
        if name == "schedule" and not set(values) <= set(SCHEDULES):
            raise ValueError(f"`schedule` takes choices among {', '.join(SCHEDULES)}. {escape}")
        if bounds := BUILT_IN.get(name):
            allowed = Range(low=bounds[0], high=bounds[1])
            if (wrong := next((v for v in values if v not in allowed), allowed)) is not allowed:
                hint = f"It is a share of the run, up to 0.9. {escape}" if name == "warmup" else ""
                hint = hint or (
                    "It must be below 1" if "beta" in name else "It must be a positive number"
                )
                raise ValueError(f"`{name}` cannot be {wrong!r}. {hint}")


def param_of(name: str) -> str | None:
    """Return the factory param that a setting names, or `None` for a built-in setting."""
    return None if name in BUILT_IN else name.removeprefix("params.")


def check_params(space: Space, params: Collection[str] | None) -> None:
    """Raise `ValueError` for an unknown setting. `params` is `None` if the factory takes any."""
    for name in space:
        param = param_of(name)
        if param and params is not None and param not in (*params, "batch_size"):
            hint = suggest(param, [*params, *BUILT_IN])
            raise ValueError(f"`{name}` is no built-in setting, nor a param of the factory. {hint}")


def read_value(text: str) -> Scalar:
    """Parse a number. Leave any other text as it is, including ids such as `01`.

    >>> [read_value(text) for text in ("8", "1E-3", "1_000", "true", "1.2.3", "01", "2023_01")]
    [8, 0.001, 1000, 'true', '1.2.3', '01', '2023_01']
    """
    if not _NUMBER.fullmatch(text):
        return text
    if not math.isfinite(value := float(text.replace("_", ""))):
        raise ValueError(f"cannot be as large as {text[:20]}")
    return int(text.replace("_", "")) if re.fullmatch(r"[-+]?[\d_]+", text) else value


def as_argument(value: Scalar) -> Any:
    """Convert a choice to the Python value that a factory should receive.

    >>> as_argument("True"), as_argument("[64,64]"), as_argument("[relu]"), as_argument("01")
    (True, [64, 64], '[relu]', '01')
    """
    if isinstance(value, str) and value.startswith(("[", "(")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return ast.literal_eval(value)
    return {"true": True, "false": False, "none": None}.get(str(value).lower(), value)


def as_typed(settings: Settings, entries: Sequence[str]) -> dict[str, str]:
    """Return each value as text. A choice is spelled exactly as the user typed it.

    >>> as_typed({"a": 1e-5, "b": 1.1, "c": 0.5}, ["a=0.00001,1", "b=1.10,1.20", "c=0..1"])
    {'a': '0.00001', 'b': '1.10', 'c': '0.5'}
    """
    texts = {name.strip(): text for name, _, text in (each.partition("=") for each in entries)}
    typed = {n: _choices(texts[n]) for n in settings if n in texts and not _is_range(texts[n])}
    return {name: typed.get(name, {}).get(v, str(v)) for name, v in settings.items()}


def as_spelled(value: Scalar, dimension: Dimension | None) -> Scalar:
    """Return the dimension's spelling of this value, if it is one of the choices.

    >>> as_spelled("True", ("false", "true")), as_spelled("relu", ("gelu", "tanh"))
    ('true', 'relu')
    """
    choices = dimension if isinstance(dimension, tuple) else ()
    return next((each for each in choices if as_argument(each) == as_argument(value)), value)


def _as_text(name: object, values: object) -> str:
    if isinstance(values, str) or not isinstance(values, Sequence):
        return str(values)
    return ",".join(_as_choice(name, value) for value in values)


def _as_choice(name: object, value: object) -> str:
    if isinstance(value, list | tuple):
        return repr(list(value)).replace(", ", ",")
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"each choice of `{name}` should be a number, a string or a list")
    is_plain = not isinstance(value, str) or re.fullmatch(r"(?!0\d)[^,'\"\s]+", value)
    quote = '"' if "'" in str(value) else "'"
    return str(value) if is_plain else f"{quote}{value}{quote}"


def _is_range(text: str) -> bool:
    return bool(re.search(r"\.\.(?!/)", text))


def _range(text: str, is_always_float: bool) -> Range:
    *kinds, span = (part.strip().lower() for part in text.replace("\N{MINUS SIGN}", "-").split(":"))
    ends: list[Any] = [read_value(end.strip()) for end in span.split("..")]
    is_readable = len(ends) == 2 and all(type(end) in (int, float) for end in ends)
    if not is_readable or "..." in span or not set(kinds) <= {"log", "int"}:
        raise ValueError(f"has no range in `{text[:80]}`. {_FORMS}")
    (low, high), is_log, is_integer = ends, "log" in kinds, "int" in kinds
    if not low < high or high - low > 1e300:
        raise ValueError(f"should run from a lower number to a higher one, but is {span}")
    if is_log and low <= 0:
        raise ValueError("is on a log scale, so it must begin above 0")
    if is_integer and not all(type(end) is int and abs(end) < 2**53 for end in ends):
        raise ValueError(f"is marked `int`, so both ends of {span} must be integers")
    # 0..1 most likely means a fraction, and 1..8 an integer.
    if is_integer or (
        not is_always_float and type(low) is type(high) is int and 2 <= high - low < 2**53
    ):
        return Range(low=low, high=high, log=is_log, integer=True)
    return Range(low=float(low), high=float(high), log=is_log)


def _choices(text: str) -> dict[Scalar, str]:
    """Parse the choices, and map each to the text that the user typed."""
    typed = _split(text)
    if len(typed) == 1 and typed[0].startswith("["):
        typed = _split(typed[0][1:].removesuffix("]"))
    if re.search(r"(^|,)\s*[-+]?(0|[1-9]\d*),0\d+\s*(,|$)", text) and not _is_padded(typed):
        raise ValueError(
            f"seems to have a decimal comma in `{text[:80]}`. Write a point, or quote each choice"
        )
    if not all(word.isprintable() and len(word) <= 200 for word in typed):
        raise ValueError("has a choice that is not printable, or is over 200 characters")
    # Catch mistakes that would parse as choices: uniform(0,1), log:1e-5,1e-2 and a=1,2,b=3,4.
    has_numbers = any(map(_NUMBER.fullmatch, typed))
    for word in (each for each in typed if not _QUOTED.fullmatch(each)):
        is_unbalanced = sum(map(word.count, "([{")) != sum(map(word.count, ")]}"))
        is_call = len(typed) == 1 and "(" in word
        if is_unbalanced or is_call or (has_numbers and re.search(r"[:=][-+.]?\d", word)):
            raise ValueError(
                f"would have `{word[:80]}` as a choice. {_FORMS}, once for each setting"
            )
    words = list(dict.fromkeys(_QUOTED.sub(r"\2", word) for word in typed))
    choices = {read_value(word): word for word in words}
    if len(choices) < len(words):  # 1.1 and 1.10 are equal as numbers, so keep them as text
        choices = {word: word for word in words}
    if not 2 <= len(choices) <= MAX_CHOICES:
        raise ValueError(f"needs a range, or from 2 to {MAX_CHOICES} choices. {_FORMS}")
    return choices


def _is_padded(words: list[str]) -> bool:
    """Whether the words are zero-padded to one width, as in 11,12,01."""
    return len(words) > 2 and len(set(map(len, words))) == 1


def _split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    words, depth = [""], 0
    for piece in re.findall(r"""(?<![\w'"])(?:'[^']*'|"[^"]*")|.""", text, re.DOTALL):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and depth <= 0:
            words.append("")
        else:
            words[-1] += piece
    return [word.strip() for word in words if word.strip()]
