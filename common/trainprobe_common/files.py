"""Writing a file atomically."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(file: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `file` if the block raises no error."""
    draft = file.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        draft.touch(mode, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from None
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
