"""Convert any config to JSON within the server's limits. No config may stop a training run."""

import dataclasses
import enum
import inspect
import json
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import Any

from pydantic import BaseModel, SecretBytes, SecretStr

from trainprobe.redaction import MASKED, redact
from trainprobe.reporting.wire import storable
from trainprobe_common import limits

log = logging.getLogger(__name__)
_MAX_DEPTH = limits.JSON_DEPTH - 4
# More values than this cannot fit within the limit on characters.
_MAX_VALUES = limits.SETTINGS_CHARACTERS // 2
_MAX_TEXT_CHARACTERS = 1000
# In a config that is too large, a collection of this length is treated as data and dropped.
_LONG_COLLECTION = 1000
_UNREADABLE = "???"


def as_settings(config: Any, secrets: set[str] | None = None) -> dict[str, Any]:
    """Convert a config to JSON with its secrets masked, and add the secret values to `secrets`."""
    value = {} if config is None else _ConfigConverter().convert(config, ())
    settings = redact(value if isinstance(value, dict) else {"config": value}, secrets)
    if _json_length(settings) <= limits.SETTINGS_CHARACTERS:
        return settings
    log.warning(
        "trainprobe leaves out the config's largest parts: it may have %s characters.",
        f"{limits.SETTINGS_CHARACTERS:,}",
    )
    return _shrink_dict(settings, limits.SETTINGS_CHARACTERS - 1000)


class _ConfigConverter:
    """Converts values recursively. A value that JSON cannot represent becomes text.

    `parents` holds the ids of the enclosing objects, to detect cycles and limit the depth.
    """

    def __init__(self) -> None:
        self._values_left = 4 * _MAX_VALUES

    def convert(self, value: Any, parents: tuple[int, ...]) -> Any:
        return self._try_convert(lambda: value, parents)

    def _try_convert(self, get: Callable[[], Any], parents: tuple[int, ...]) -> Any:
        try:
            return self._convert(get(), parents)
        except Exception:  # the config's code may raise, as Hydra does for `???`
            return _UNREADABLE

    def _convert(self, value: Any, parents: tuple[int, ...]) -> Any:
        self._values_left -= 1
        if isinstance(value, enum.Enum):
            value = value.value if isinstance(value.value, str) else str(value)
        elif _is_array(value) and hasattr(value, "tolist") and math.prod(value.shape) <= 100:
            value = value.tolist()
        match value:
            case None | bool():
                return value
            case int() if abs(value) < 2**64:
                return int(value)
            case float() if math.isfinite(value):
                return float(value)
            case str():
                return storable(str(value))
            case SecretStr() | SecretBytes():
                return MASKED
        if id(value) in parents or len(parents) >= _MAX_DEPTH or self._values_left < 0:
            return f"[a {type(value).__name__}, left out]"
        parents = (*parents, id(value))
        if isinstance(value, Mapping | Sequence | Set) and len(value) > _MAX_VALUES:
            return _placeholder(len(value))
        if (fields := _fields(value)) is not None:
            return {storable(str(key)): self._try_convert(get, parents) for key, get in fields}
        if isinstance(value, Set):
            value = sorted(value, key=str)
        if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
            return [
                self._try_convert(partial(value.__getitem__, n), parents) for n in range(len(value))
            ]
        return storable(str(value))[:_MAX_TEXT_CHARACTERS]


def _fields(value: Any) -> Iterable[tuple[Any, Callable[[], Any]]] | None:
    """Return each field's name and a getter that may raise, or `None` if there are no fields."""
    kind = type(value)
    if _is_array(value):
        return None
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        return [(key, partial(value.__getitem__, key)) for key in value.keys()]  # noqa: SIM118
    if inspect.isclass(value) or inspect.ismodule(value):
        return _public_attributes(value) if _is_plain_namespace(value) else None
    if dataclasses.is_dataclass(value):
        added = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
        names = [*(field.name for field in dataclasses.fields(value)), *added]
    elif isinstance(value, BaseModel):
        names = [name for name, _ in value]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "_fields"):  # a named tuple
        names = list(value._fields)
    elif hasattr(kind, "to_dict"):
        return _fields(value.to_dict())
    elif callable(value) or isinstance(value, Sequence | Set):
        return None  # a model, a function or data: its attributes are not settings
    elif not hasattr(value, "__dict__") and " object at 0x" not in str(value):
        return None  # a date, a path or the like, which is best stored as text
    else:
        return _public_attributes(value) or None
    return [(name, partial(getattr, value, name)) for name in names]


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")


def _is_plain_namespace(value: Any) -> bool:
    """Return whether a class or a module holds only settings, as `class CFG: lr = 0.1` does."""
    public = [item for name, item in vars(value).items() if not name.startswith("_")]
    return bool(public) and not any(map(inspect.isroutine, public))


def _public_attributes(value: Any) -> list[tuple[str, Callable[[], Any]]]:
    """Return getters for an object's public attributes, including the defaults of its class."""
    found = {}
    for holder in (*type(value).__mro__[::-1], value):
        for name, item in getattr(holder, "__dict__", {}).items():
            is_code = (
                inspect.isroutine(item) or inspect.ismodule(item) or isinstance(item, property)
            )
            if not name.startswith("_") and not is_code and not inspect.isgetsetdescriptor(item):
                found[name] = partial(getattr, value, name)
    return list(found.items())


def _json_length(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def _placeholder(count: int) -> str:
    return f"[{count:,} items, left out]"


def _shrink(value: Any, room: int) -> Any:
    """Shorten a value so that its JSON takes about `room` characters or fewer."""
    if _json_length(value) <= room or not isinstance(value, str | list | dict):
        return value
    if isinstance(value, str):
        return value[: min(_MAX_TEXT_CHARACTERS, room // 6)] + "…"
    if isinstance(value, list) or len(value) > _LONG_COLLECTION:
        return _placeholder(len(value))
    return _shrink_dict(value, room)


def _shrink_dict(settings: dict[str, Any], room: int) -> dict[str, Any]:
    """Shorten a dict. Its smallest items stay intact, and the others share the remaining room."""
    kept = {}
    by_size = sorted(settings, key=lambda key: _json_length([key, settings[key]]))
    for index, key in enumerate(by_size):
        value = _shrink(settings[key], max(100, room // (len(by_size) - index)) - _json_length(key))
        if (room := room - _json_length([key, value])) < 0:
            break
        kept[key] = value
    rest = {"…": _placeholder(len(settings) - len(kept))} if len(kept) < len(settings) else {}
    return {key: kept[key] for key in settings if key in kept} | rest
