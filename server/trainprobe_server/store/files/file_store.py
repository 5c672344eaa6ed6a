"""The storage for the pieces of files: a folder, or any URL that fsspec supports."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import fsspec

from trainprobe.redaction import redact_text
from trainprobe_server.errors import StartupError, Unavailable


class FileStore:
    def __init__(self, url: str) -> None:
        try:
            self._filesystem, self._root = fsspec.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise StartupError(
                f"TRAINPROBE_FILES_URL cannot be used: {error}. It takes a folder, or "
                's3://bucket/prefix with the `s3` extra: pip install ".[s3]" in the checkout.'
            ) from None

    def write(self, name: str, content: bytes) -> None:
        with _as_unavailable("write"):
            try:
                self._filesystem.pipe_file(self._path(name), content)
            except FileNotFoundError:  # not up front: the credentials may be limited to a prefix
                self._filesystem.makedirs(self._root, exist_ok=True)
                self._filesystem.pipe_file(self._path(name), content)

    def read(self, name: str) -> bytes:
        with _as_unavailable("read"):
            return bytes(self._filesystem.cat_file(self._path(name)))

    def remove(self, name: str) -> None:
        with _as_unavailable("delete"), suppress(FileNotFoundError):
            self._filesystem.rm_file(self._path(name))

    def check(self) -> None:
        """Raise unless an object can be written, read and deleted."""
        name = f"check-{uuid.uuid4().hex}"
        self.write(name, name.encode())
        try:
            self.read(name)
        finally:
            self.remove(name)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"


@contextmanager
def _as_unavailable(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of storage has errors of its own
        raise Unavailable(
            f"The server could not {verb} a file: {redact_text(str(error))}. An admin should "
            "check that its storage (TRAINPROBE_FILES_URL) can be reached, and has room."
        ) from None
