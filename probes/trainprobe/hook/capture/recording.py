"""From what the script's loggers were given to its run, each point once."""

import atexit
import json
import math
import os
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

from .. import channel, cuda_graphs
from .media_log import MediaLog
from .outbox import add_saved

# A logger that holds a row back is a few points behind the others.
_RECENT_POINTS = 64
_WRITING_SECONDS = 0.25
_MOST_FILES_AT_ONCE = 1000


class Source:
    """One of the script's loggers: a wandb or MLflow run, a TensorBoard folder, or a Trainer.

    A name belongs to the first source that logs it. Another library's points under that name are
    left out for as long as they repeat it. All others go under their source's label: `wandb2/loss`.
    """

    def __init__(self, library: str, label: str) -> None:
        self.library, self._label = library, label
        self.next_step, self._is_relative = 0, False
        self._streams: dict[str, _Stream] = {}

    def log(self, values: Mapping[str, Any], step: Any, *, relative: bool = False) -> None:
        """Each value is a number, a tensor that nothing will change, or a list of media."""
        if not _is_recording():
            return
        numbers, self.next_step, self._is_relative = {}, step + 1, relative
        for key, value in values.items():
            if (name := self._name(key, value)) is None:
                continue
            if type(value) is list:
                _media(os.getpid()).add(name, value, step, relative=relative)
            else:
                numbers[name] = value
        if numbers:
            channel.log(numbers, step, relative=relative)

    def configure(self, params: Mapping[str, Any] | None = None, **fields: Any) -> None:
        if params and _is_recording():
            channel.params(params)
        if any(fields.values()) and _is_recording():
            channel.send({"type": "config", **fields})

    def save(self, path: Path, name: str) -> None:
        """A file or a folder."""
        if _is_recording():
            inside = (each for each in path.rglob("*") if each.is_file() and not each.is_symlink())
            files = {f"{name}/{each.relative_to(path)}": each for each in inside}
            if len(files) > _MOST_FILES_AT_ONCE:
                raise ValueError(f"it has over {_MOST_FILES_AT_ONCE:,} files")
            step, is_relative = max(0, self.next_step - 1), self._is_relative
            add_saved(_outbox(), name, files if path.is_dir() else {name: path}, step, is_relative)

    def alert(self, message: str) -> None:
        if _is_recording():
            channel.alert(message)

    def finish(self, error: BaseException | None) -> None:
        """The command's own end settles the run's state."""

    def _name(self, key: str, value: Any) -> str | None:
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = _Stream(self.library, None if _streams[key] else key)
            _streams[key].append(stream)
        if stream.name is None:
            others = (each for each in _streams[key] if each.name and each.library != self.library)
            if any(other.has(value) for other in others):
                return None
            stream.name = f"{self._label}/{key}"
        stream.recent.append(None if type(value) is list else value)
        return stream.name


class _Stream:
    """What one source logs under one key. It has no name while it only repeats another."""

    def __init__(self, library: str, name: str | None) -> None:
        self.library, self.name = library, name
        self.recent: deque[Any] = deque(maxlen=_RECENT_POINTS)

    def has(self, value: Any) -> bool:
        """Any media count as the same. TensorBoard rounds a number to 32 bits."""
        if type(value) is list:
            return True
        number = float(value)
        return any(
            math.isclose(number, each, rel_tol=1e-6) or (math.isnan(number) and math.isnan(each))
            for each in (float(each) for each in reversed(self.recent) if each is not None)
        )


_streams: defaultdict[str, list[_Stream]] = defaultdict(list)
_sources: dict[tuple[str, Hashable], Source] = {}
_counts = Counter[str]()
_is_tracked = False


def source(library: str, key: Hashable = None) -> Source:
    if (library, key) not in _sources:
        _counts[library] += 1
        number = _counts[library] if _counts[library] > 1 else ""
        _sources[library, key] = Source(library, f"{library}{number}")
    return _sources[library, key]


def stand_down() -> None:
    """For a process that calls `track`, and so reports for itself."""
    global _is_tracked
    _is_tracked = True


def at_exit(action: Callable[[], object]) -> None:
    def act() -> None:
        if os.getpid() == pid:
            action()
            _write_media(everything=True)

    pid = os.getpid()
    atexit.register(act)
    if util := sys.modules.get("multiprocessing.util"):  # its forked child skips `atexit`
        util.Finalize(None, act, exitpriority=1)


def _is_recording() -> bool:
    return not _is_tracked and channel.is_reporting()


def _outbox() -> Path:
    return Path(json.loads(os.environ[channel.JOB_VARIABLE])["outbox"])


#: By process id, since a forked child has none of its parent's threads.
_logs: dict[int, tuple[MediaLog, threading.Lock]] = {}


def _media(pid: int) -> MediaLog:
    if pid not in _logs:
        _logs[pid] = MediaLog(_outbox()), threading.Lock()
        cuda_graphs.watch()
        at_exit(lambda: None)
        if threading.main_thread().is_alive():
            threading.Thread(target=_keep_writing, name="trainprobe_media", daemon=True).start()
    return _logs[pid][0]


def _keep_writing() -> None:
    while True:
        with cuda_graphs.between_captures() as may_read:
            is_behind = may_read and _write_media(everything=False)
        if not is_behind:
            time.sleep(_WRITING_SECONDS)


def _write_media(*, everything: bool) -> bool:
    """Gives whether more is waiting."""
    if os.getpid() not in _logs:
        return False
    log, turn = _logs[os.getpid()]
    with turn:
        for event in log.write(everything):
            channel.send(event)
    return log.is_behind
