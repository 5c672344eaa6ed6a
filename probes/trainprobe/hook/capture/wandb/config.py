"""`wandb.config` and `wandb.summary`: mappings whose keys are attributes too."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any


def as_mapping(given: Any) -> dict[str, Any]:
    """Convert a mapping, an object that holds settings, or the path of a YAML file to a dict."""
    if isinstance(given, str):
        import yaml  # type: ignore[import-untyped,unused-ignore]

        with open(given, encoding="utf-8") as file:
            items = yaml.safe_load(file).items()
        return {k: v["value"] if isinstance(v, dict) and "value" in v else v for k, v in items}
    if dataclasses.is_dataclass(given) and not isinstance(given, type):
        return dataclasses.asdict(given)
    if hasattr(given, "keys") or isinstance(given, list | tuple):
        return dict(given)
    return {k: v for k, v in getattr(given, "__dict__", {}).items() if not k.startswith("_")}


class AttributeDict(dict[str, Any]):
    """A dict whose keys are also attributes. It calls `on_change` with the values that are set."""

    def __init__(
        self, values: Any = (), on_change: Callable[[Mapping[str, Any]], None] | None = None
    ) -> None:
        super().__init__(values)
        vars(self)["_on_change"] = on_change

    def update(self, d: Any = None, allow_val_change: object = None, **more: Any) -> None:  # type: ignore[override]
        super().update(given := as_mapping(d) | more)
        if given and self._on_change:
            self._on_change(given)

    def setdefaults(self, d: Any) -> None:
        self.update({key: value for key, value in as_mapping(d).items() if key not in self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict, _items = as_dict, property(as_dict)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"`{name}` has not been set")
        return self[name]

    def __copy__(self) -> "AttributeDict":
        return AttributeDict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "AttributeDict":
        return AttributeDict(copy.deepcopy(dict(self), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain dict, so that a checkpoint loads where trainprobe is not installed.

        A spawned child process is the exception: it still needs the attributes.
        """
        return AttributeDict if get_spawning_popen() else dict, (dict(self),)
