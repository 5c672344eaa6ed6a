"""Observe a script's calls to a library. An error in a listener never stops training."""

import threading
from collections.abc import Callable
from typing import Any

from ..patching import wrap
from .warn_once import WarnOnce

_warn_once = WarnOnce()


class _ActiveCalls(threading.local):
    def __init__(self) -> None:
        #: The libraries with a call in progress. Their calls to themselves are not recorded.
        self.libraries: set[str] = set()


_active = _ActiveCalls()


def tap(name: str, listener: Callable[..., object], *, before: bool = False) -> None:
    """Call `listener` with the arguments of each call of `name`, which is `module:function`.

    It runs after the call has succeeded, or with `before`, ahead of the call.
    """

    def wrapper(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def notify(_result: object) -> None:
            listener(*args, **kwargs)

        return listen(library, lambda: real(*args, **kwargs), notify, before=before)

    library = name.partition(":")[0].partition(".")[0]
    wrap(name, wrapper)


def listen(
    library: str,
    call: Callable[[], Any],
    listener: Callable[[Any], object],
    *,
    before: bool = False,
) -> Any:
    """Make the call and pass its result to `listener`, unless the library is calling itself."""
    if library in _active.libraries:
        return call()
    _active.libraries.add(library)
    try:
        result = None if before else call()
        guarded(library, listener, result)
        return call() if before else result
    finally:
        _active.libraries.discard(library)


def guarded(library: str, listener: Callable[..., object], *args: Any) -> None:
    """Call the listener, and turn any exception into a warning."""
    try:
        listener(*args)
    except Exception as error:
        _warn_once(f"a call of {library} is not recorded: {error!r}")
