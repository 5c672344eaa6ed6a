"""Placeholders for the parts of wandb that the stand-in does not support."""

from collections.abc import Iterator
from typing import Any

from ..warn_once import WarnOnce

warn_once = WarnOnce()


class Inert:
    """An object that accepts any attribute, call or index, and does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: object, **__: object) -> Any:
        return self

    __getitem__ = __setitem__ = __enter__ = __call__

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __bool__(self) -> bool:
        return False


class _Unsupported(type):
    def __getattr__(cls, name: str) -> Any:
        return unsupported(cls.__name__, name)

    def __call__(cls, *_: object, **__: object) -> Inert:
        warn_once(f"`{cls.__name__}` is not supported, and does nothing")
        return Inert()


def unsupported(owner: str, name: str) -> type:
    """Return a placeholder that warns when called. It is a class, for `isinstance` and `except`."""
    if name.startswith("__"):
        raise AttributeError(name)
    if name.endswith("Error"):
        return type(name, (Exception,), {})
    return _Unsupported(f"{owner}.{name}", (), {})
