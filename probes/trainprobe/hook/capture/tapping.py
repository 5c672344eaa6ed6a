"""Hearing the calls that a script makes to a library. A listener's error stops no training."""

import threading
from collections.abc import Callable
from typing import Any

from ..patching import wrap
from .complaints import Complaints

_complain = Complaints()


class _Inside(threading.local):
    def __init__(self) -> None:
        #: The libraries whose calls are under way. What they call in themselves is no news.
        self.libraries: set[str] = set()


_inside = _Inside()


def tap(name: str, listener: Callable[..., object], *, before: bool = False) -> None:
    """`listener` gets the arguments of each call of `module:function`, once that has succeeded."""

    def wrapper(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def hear(_result: object) -> None:
            listener(*args, **kwargs)

        return listen(library, lambda: real(*args, **kwargs), hear, before=before)

    library = name.partition(":")[0].partition(".")[0]
    wrap(name, wrapper)


def listen(
    library: str,
    call: Callable[[], Any],
    listener: Callable[[Any], object],
    *,
    before: bool = False,
) -> Any:
    """Make the call, and give its result to the listener."""
    if library in _inside.libraries:
        return call()
    _inside.libraries.add(library)
    try:
        result = None if before else call()
        guarded(library, listener, result)
        return call() if before else result
    finally:
        _inside.libraries.discard(library)


def guarded(library: str, listener: Callable[..., object], *args: Any) -> None:
    try:
        listener(*args)
    except Exception as error:
        _complain(f"a call of {library} is not recorded: {error!r}")
