"""Send what the script's loggers receive to its run, and drop points that two of them share."""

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

# How many points to compare. A logger that buffers a row lags a few points behind the others.
_RECENT_POINTS = 64
_WRITING_SECONDS = 0.25
_MAX_FILES_PER_FOLDER = 1000


class LoggerSource:
    """One of the script's loggers: a wandb or MLflow run, a TensorBoard folder, or a Trainer.

    A name belongs to the first source that logs it. Another library's points under that name are
    dropped for as long as they repeat the same values. Any other points under that name are
    prefixed with their source's label, as in `wandb2/loss`.
    """

    def __init__(self, library: str, label: str) -> None:
        self.library, self._label = library, label
        self.next_step, self._is_relative = 0, False
        self._streams: dict[str, _KeyStream] = {}

    def log(self, values: Mapping[str, Any], step: Any, *, relative: bool = False) -> None:
        """Record values: numbers, tensors that will not be modified, or lists of media."""
        if not _is_recording():
            return
        numbers, self.next_step, self._is_relative = {}, step + 1, relative
        for key, value in values.items():
            if (name := self._resolve_name(key, value)) is None:
                continue
            if type(value) is list:
                _media_log(os.getpid()).add(name, value, step, relative=relative)
            else:
                numbers[name] = value
        if numbers:
            channel.log(numbers, step, relative=relative)

    def configure(self, params: Mapping[str, Any] | None = None, **fields: Any) -> None:
        if params and _is_recording():
            channel.log_params(params)
        if any(fields.values()) and _is_recording():
            channel.send({"type": "config", **fields})

    def save(self, path: Path, name: str) -> None:
        """Save a file or a folder with the run."""
        if _is_recording():
            inside = (each for each in path.rglob("*") if each.is_file() and not each.is_symlink())
            files = {f"{name}/{each.relative_to(path)}": each for each in inside}
            if len(files) > _MAX_FILES_PER_FOLDER:
                raise ValueError(f"it has over {_MAX_FILES_PER_FOLDER:,} files")
            step, is_relative = max(0, self.next_step - 1), self._is_relative
            add_saved(_outbox(), name, files if path.is_dir() else {name: path}, step, is_relative)

    def alert(self, message: str) -> None:
        if _is_recording():
            channel.alert(message)

    def finish(self, error: BaseException | None) -> None:
        """Do nothing, since the command's exit status decides the run's state."""

    def _resolve_name(self, key: str, value: Any) -> str | None:
        """Return the name to record this value under, or `None` if it is a duplicate."""
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = _KeyStream(self.library, None if _streams[key] else key)
            _streams[key].append(stream)
        if stream.name is None:
            others = (each for each in _streams[key] if each.name and each.library != self.library)
            if any(other.has_recent(value) for other in others):
                return None
            stream.name = f"{self._label}/{key}"
        stream.recent.append(None if type(value) is list else value)
        return stream.name


class _KeyStream:
    """What one source logs under one key. Its name is `None` while it only repeats another."""

    def __init__(self, library: str, name: str | None) -> None:
        self.library, self.name = library, name
        self.recent: deque[Any] = deque(maxlen=_RECENT_POINTS)

    def has_recent(self, value: Any) -> bool:
        """Return whether this value was logged recently, allowing for rounding to float32.

        Media are not compared, and always count as a repeat.
        """
        if type(value) is list:
            return True
        number = float(value)
        return any(
            math.isclose(number, each, rel_tol=1e-6) or (math.isnan(number) and math.isnan(each))
            for each in (float(each) for each in reversed(self.recent) if each is not None)
        )


_streams: defaultdict[str, list[_KeyStream]] = defaultdict(list)
_sources: dict[tuple[str, Hashable], LoggerSource] = {}
_counts = Counter[str]()
_is_tracked = False


def source(library: str, key: Hashable = None) -> LoggerSource:
    if (library, key) not in _sources:
        _counts[library] += 1
        number = _counts[library] if _counts[library] > 1 else ""
        _sources[library, key] = LoggerSource(library, f"{library}{number}")
    return _sources[library, key]


def stop_recording() -> None:
    """Stop capturing in this process, because it has called `track` and reports for itself."""
    global _is_tracked
    _is_tracked = True


def at_exit(action: Callable[[], object]) -> None:
    """Run `action` when this process exits, and then write the remaining media."""

    def run_action() -> None:
        if os.getpid() == pid:
            action()
            _write_media(everything=True)

    pid = os.getpid()
    atexit.register(run_action)
    if util := sys.modules.get("multiprocessing.util"):  # its forked child skips `atexit`
        util.Finalize(None, run_action, exitpriority=1)


def _is_recording() -> bool:
    return not _is_tracked and channel.is_reporting()


def _outbox() -> Path:
    return Path(json.loads(os.environ[channel.JOB_VARIABLE])["outbox"])


#: By process id, since a forked child has none of its parent's threads.
_media_logs: dict[int, tuple[MediaLog, threading.Lock]] = {}


def _media_log(pid: int) -> MediaLog:
    if pid not in _media_logs:
        _media_logs[pid] = MediaLog(_outbox()), threading.Lock()
        cuda_graphs.watch()
        at_exit(lambda: None)
        if threading.main_thread().is_alive():
            threading.Thread(target=_write_loop, name="trainprobe_media", daemon=True).start()
    return _media_logs[pid][0]


def _write_loop() -> None:
    while True:
        with cuda_graphs.between_captures() as may_read:
            is_behind = may_read and _write_media(everything=False)
        if not is_behind:
            time.sleep(_WRITING_SECONDS)


def _write_media(*, everything: bool) -> bool:
    """Encode and send waiting media, and return whether more are waiting."""
    if os.getpid() not in _media_logs:
        return False
    log, lock = _media_logs[os.getpid()]
    with lock:
        for event in log.write(everything):
            channel.send(event)
    return log.is_behind
