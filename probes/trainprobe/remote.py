"""Proxies for objects that live in the ranks of a user's command.

A call on a `Remote` is made on every rank. Plain data comes back by value, from rank 0. Any other
result stays in the ranks, and comes back as another `Remote`. So a probe's code is the same whether
its trainer is in this process or in a command.
"""

import operator
from collections.abc import Callable, Iterator, Sized
from dataclasses import is_dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_ATOMS = (type(None), bool, int, float, str, bytes, range)


class RankConnection(Protocol):
    """The connection through which a `Remote` calls the ranks."""

    has_ended: bool

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...

    def release(self, number: int) -> None: ...


def on_ranks(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap a function so that it runs in the process where its first argument lives.

    Its module is loaded in the user's environment, so torch is the only package it may import.
    """

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if isinstance(args[0], Remote):
            return cast(Result, args[0]._link.call(function, *args, **kwargs))
        return function(*args, **kwargs)

    return call


def is_plain(value: Any) -> bool:
    """Return whether a value is sent by copy: a literal, or a frozen trainprobe record of them.

    >>> is_plain({"losses": [0.5, None]}), is_plain([object()])
    (True, False)
    """
    kind = type(value)
    if kind in _ATOMS:
        return True
    if kind is dict:
        return all(map(is_plain, value.items()))
    is_ours = kind.__module__.startswith("trainprobe.")
    if kind in (list, tuple, set) or (is_ours and isinstance(value, tuple)):
        return all(map(is_plain, value))
    is_record = is_ours and is_dataclass(kind) and vars(kind)["__dataclass_params__"].frozen
    return is_record and is_plain(vars(value))


def call_method(holder: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(holder, name)(*args, **kwargs)


class Remote:
    """A proxy that forwards attributes, calls, iteration and `with` to an object on every rank."""

    _link: RankConnection
    _number: int

    def __init__(
        self, link: RankConnection, number: int, methods: frozenset[str] = frozenset()
    ) -> None:
        vars(self).update(_link=link, _number=number, _methods=methods)

    def __getattr__(self, name: str) -> Any:
        if name in self._methods:  # a known method needs no round trip to look it up
            return lambda *args, **kwargs: self._link.call(call_method, self, name, *args, **kwargs)
        return self._link.call(getattr, self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._link.call(setattr, self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._link.call(call_method, self, "__call__", *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        items, end = self._link.call(iter, self), "no more items"
        while (item := self._link.call(next, items, end)) != end:
            yield item

    def __getitem__(self, key: object) -> Any:
        return self._link.call(operator.getitem, self, key)

    def __len__(self) -> int:
        if not self._link.call(isinstance, self, Sized):  # `list()` asks, and expects a TypeError
            raise TypeError("The remote object has no length.")
        return int(self._link.call(len, self))

    def __bool__(self) -> bool:
        return bool(self._link.call(bool, self))

    def __str__(self) -> str:
        return str(self._link.call(str, self))

    def __enter__(self) -> Any:
        return self._link.call(call_method, self, "__enter__")

    def __exit__(self, *_: object) -> None:
        if not self._link.has_ended:
            self._link.call(call_method, self, "__exit__", None, None, None)

    def __del__(self) -> None:
        self._link.release(self._number)
