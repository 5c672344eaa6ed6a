"""Any config as JSON within the limits. No config may stop a training run."""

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
_DEEPEST = limits.JSON_DEPTH - 4
# More could not fit in the limit on characters.
_MOST_VALUES = limits.SETTINGS_CHARACTERS // 2
_LONGEST_DESCRIPTION = 1000
# Where the whole is too large, a collection as long as this is data, and no setting.
_LONG_COLLECTION = 1000
_UNREADABLE = "???"


def as_settings(config: Any, secrets: set[str] | None = None) -> dict[str, Any]:
    """With secrets masked. Their values are added to `secrets`."""
    value = {} if config is None else _Reader().read(config, ())
    settings = redact(value if isinstance(value, dict) else {"config": value}, secrets)
    if _size(settings) <= limits.SETTINGS_CHARACTERS:
        return settings
    log.warning(
        "trainprobe leaves out the config's largest parts: it may have %s characters.",
        f"{limits.SETTINGS_CHARACTERS:,}",
    )
    return _fitted_items(settings, limits.SETTINGS_CHARACTERS - 1000)


class _Reader:
    """What JSON cannot hold is kept as text."""

    def __init__(self) -> None:
        self._values_left = 4 * _MOST_VALUES

    def read(self, value: Any, within: tuple[int, ...]) -> Any:
        return self._guarded(lambda: value, within)

    def _guarded(self, get: Callable[[], Any], within: tuple[int, ...]) -> Any:
        try:
            return self._read(get(), within)
        except Exception:  # a config's own code: Hydra raises for a value that is `???`
            return _UNREADABLE

    def _read(self, value: Any, within: tuple[int, ...]) -> Any:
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
        if id(value) in within or len(within) >= _DEEPEST or self._values_left < 0:
            return f"[a {type(value).__name__}, left out]"
        within = (*within, id(value))
        if isinstance(value, Mapping | Sequence | Set) and len(value) > _MOST_VALUES:
            return _left_out(len(value))
        if (fields := _fields(value)) is not None:
            return {storable(str(key)): self._guarded(get, within) for key, get in fields}
        if isinstance(value, Set):
            value = sorted(value, key=str)
        if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
            return [self._guarded(partial(value.__getitem__, n), within) for n in range(len(value))]
        return storable(str(value))[:_LONGEST_DESCRIPTION]


def _fields(value: Any) -> Iterable[tuple[Any, Callable[[], Any]]] | None:
    """Each field's name, and a way to read it that may raise. `None` for what has no fields."""
    kind = type(value)
    if _is_array(value):
        return None
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        return [(key, partial(value.__getitem__, key)) for key in value.keys()]  # noqa: SIM118
    if inspect.isclass(value) or inspect.ismodule(value):
        return _public(value) if _is_plain_namespace(value) else None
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
        return None  # a model, a function or data, whose insides are no settings
    elif not hasattr(value, "__dict__") and " object at 0x" not in str(value):
        return None  # a date, a path or the like, which its text says best
    else:
        return _public(value) or None
    return [(name, partial(getattr, value, name)) for name in names]


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")


def _is_plain_namespace(value: Any) -> bool:
    """A class or a module that only holds settings, such as `class CFG: lr = 0.1`."""
    public = [item for name, item in vars(value).items() if not name.startswith("_")]
    return bool(public) and not any(map(inspect.isroutine, public))


def _public(value: Any) -> list[tuple[str, Callable[[], Any]]]:
    """An object's attributes, with the defaults that its class gives."""
    found = {}
    for holder in (*type(value).__mro__[::-1], value):
        for name, item in getattr(holder, "__dict__", {}).items():
            is_code = (
                inspect.isroutine(item) or inspect.ismodule(item) or isinstance(item, property)
            )
            if not name.startswith("_") and not is_code and not inspect.isgetsetdescriptor(item):
                found[name] = partial(getattr, value, name)
    return list(found.items())


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def _left_out(count: int) -> str:
    return f"[{count:,} items, left out]"


def _fitted(value: Any, room: int) -> Any:
    if _size(value) <= room or not isinstance(value, str | list | dict):
        return value
    if isinstance(value, str):
        return value[: min(_LONGEST_DESCRIPTION, room // 6)] + "…"
    if isinstance(value, list) or len(value) > _LONG_COLLECTION:
        return _left_out(len(value))
    return _fitted_items(value, room)


def _fitted_items(settings: dict[str, Any], room: int) -> dict[str, Any]:
    """The smallest stay whole, and the others share what room is left."""
    kept = {}
    by_size = sorted(settings, key=lambda key: _size([key, settings[key]]))
    for index, key in enumerate(by_size):
        value = _fitted(settings[key], max(100, room // (len(by_size) - index)) - _size(key))
        if (room := room - _size([key, value])) < 0:
            break
        kept[key] = value
    rest = {"…": _left_out(len(settings) - len(kept))} if len(kept) < len(settings) else {}
    return {key: kept[key] for key in settings if key in kept} | rest
