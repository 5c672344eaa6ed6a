"""One start of a script, as a coroutine in this process."""

import ast
import importlib.util
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple, Self, TextIO

import greenlet
import torch

from trainprobe.engine.randomness import seed_all
from trainprobe.scripts.sandbox.isolation import is_users, isolate
from trainprobe.scripts.sandbox.overlay import Overlay
from trainprobe.scripts.sandbox.patches import Patches
from trainprobe.workloads.script import Script

_DEVICES = ("cpu", "cuda", "mps")
Rewrite = Callable[[bytes, str], ast.Module | bytes]


class Ended(Exception):
    """The script has come to its end, or raised `error`."""

    def __init__(self, error: BaseException | None) -> None:
        self.error = error


class Process:
    """The script runs only during `resume`, until one of its hooks calls `pause`."""

    def __init__(
        self, script: Script, seed: int, *, quiet: bool, rewrite: Rewrite | None = None
    ) -> None:
        self.script, self.file = script, script.find()
        #: Whether what the script prints is dropped.
        self.quiet = quiet
        self.last_words = ""
        self._seed, self._rewrite = seed, rewrite
        self._coroutine = greenlet.greenlet(self._run)
        self._coroutine.process = weakref.proxy(self)
        self._modes = _Modes.capture()._replace(gradients=True)
        self._is_interrupted = self._is_closing = False
        with Patches() as patches:
            if threading.current_thread() is threading.main_thread():
                self._note_interrupts(patches)
            self.overlay = Overlay(patches)
            isolate(patches, script.project(), lambda: self.overlay.is_training)
            patches.wrap(SourceFileLoader, "get_code", self._code_of_module)
            sys.stdout, sys.stderr = _Output(sys.stdout), _Output(sys.stderr)
            self._cleanup = patches.pop_all()
        self.patches = patches

    @property
    def is_inside(self) -> bool:
        """Whether it is the script that is running now."""
        return greenlet.getcurrent() is self._coroutine

    def resume(self) -> None:
        ours = _Modes.capture()
        self._modes.restore(ours)
        self._coroutine.parent = greenlet.getcurrent()
        try:
            error = self._coroutine.switch()
        finally:
            self._modes = _Modes.capture()
            ours.restore(self._modes)
        if self._is_interrupted or isinstance(error, KeyboardInterrupt):
            self._is_interrupted = False
            raise KeyboardInterrupt
        if self._coroutine.dead:
            raise Ended(error)
        if error:
            raise error

    def pause(self, error: Exception | None = None) -> None:
        """`resume` raises the error, which the script itself therefore cannot catch."""
        if self._is_closing:  # the script has caught its end, and gone on
            raise greenlet.GreenletExit
        assert self._coroutine.parent is not None
        self._coroutine.parent.switch(error)

    def check(self) -> None:
        """For hooks: a script that has caught Ctrl-C or its end must not train on."""
        if self._is_interrupted or self._is_closing:
            self.pause()

    def frames(self) -> Iterator[FrameType]:
        """Where the script stands, from the inside out."""
        frame = sys._getframe(1) if self.is_inside else self._coroutine.gr_frame
        while frame:
            yield frame
            frame = frame.f_back

    def own_frames(self) -> list[FrameType]:
        return [frame for frame in self.frames() if is_users(frame.f_code.co_filename)]

    def place(self) -> str:
        """The line of the user's own code that is running."""
        frames = self.own_frames()
        if not frames:
            return self.file.name
        return f"{Path(frames[0].f_code.co_filename).name}, line {frames[0].f_lineno}"

    def close(self) -> None:
        """The script's `finally` blocks run, still under the overlay."""
        self.quiet = self._is_closing = self.overlay.is_training = True
        ours = _Modes.capture()
        with self._cleanup, self.patches:
            if self._coroutine:
                self._coroutine.throw()
            ours.restore(_Modes.capture())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> BaseException | None:
        name, file = self.script.module, str(self.file)
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = file
        sys.argv = [file if name else str(self.script.path), *self.script.args]
        sys.path.insert(0, str(Path.cwd() if name else self.file.parent))
        importlib.invalidate_caches()
        seed_all(self._seed)
        try:
            if name:
                name += ".__main__" * (self.file.name == "__main__.py")
                main.__spec__ = importlib.util.find_spec(name)
                main.__package__ = name.rpartition(".")[0]
            exec(self._compile(file), vars(main))
        except BaseException as error:
            return None if isinstance(error, SystemExit) and not error.code else error
        return None

    def _compile(self, file: str) -> CodeType:
        source = Path(file).read_bytes()
        code = self._rewrite(source, file) if self._rewrite else source
        return compile(code, file, "exec", dont_inherit=True)

    def _code_of_module(self, read: Any, loader: SourceFileLoader, name: str) -> Any:
        return self._compile(loader.path) if is_users(loader.path) else read(loader, name)

    def _note_interrupts(self, patches: Patches) -> None:
        """Many a script catches Ctrl-C, which must end the probe all the same."""

        def interrupt(*_: object) -> None:
            self._is_interrupted = self.is_inside
            raise KeyboardInterrupt

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            patches.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))


class _Modes(NamedTuple):
    """Torch keeps these for each thread, and a coroutine needs its own."""

    gradients: bool
    autocast: list[tuple[bool, torch.dtype]]

    @classmethod
    def capture(cls) -> Self:
        autocast = [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in _DEVICES]
        return cls(gradients=torch.is_grad_enabled(), autocast=autocast)

    def restore(self, now: "_Modes") -> None:
        if self.gradients != now.gradients:
            torch.set_grad_enabled(self.gradients)
        if self.autocast != now.autocast:
            for device, (is_on, dtype) in zip(_DEVICES, self.autocast, strict=True):
                torch.set_autocast_enabled(device, is_on)
                torch.set_autocast_dtype(device, dtype)
        torch.clear_autocast_cache()  # it holds casts of weights that may have changed


class _Output:
    """A stream that drops what a quiet script prints. A logger may keep it for later starts."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if process := getattr(greenlet.getcurrent(), "process", None):
            with suppress(IndexError):
                process.last_words = text.strip().splitlines()[-1]
            if process.quiet:
                return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
