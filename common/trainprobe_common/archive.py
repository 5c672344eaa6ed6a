"""A bundle is uploaded code: a zip archive of regular files, identified by its SHA-256."""

import hashlib
import io
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trainprobe.words import size
from trainprobe_common import limits
from trainprobe_common.errors import BundleError

_COMPRESSED = {".gz", ".bz2", ".xz", ".zip", ".zst", ".npz", ".png", ".jpg", ".jpeg", ".parquet"}


class Member(NamedTuple):
    name: str
    content: bytes
    is_executable: bool = False


def pack(files: Iterable[Member]) -> bytes:
    """Zip the files. The result depends on no timestamp, so the same code has the same digest."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, is_executable in files:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if is_executable else 0o644)) << 16
            is_compressed = PurePosixPath(name).suffix in _COMPRESSED
            archive.writestr(
                entry, content, zipfile.ZIP_STORED if is_compressed else zipfile.ZIP_DEFLATED, 1
            )
    return buffer.getvalue()


def digest_of(bundle: bytes) -> str:
    return hashlib.sha256(bundle).hexdigest()


def list_files(bundle: bytes) -> dict[str, int]:
    """Check that the bundle's entries are safe, and return each file's size by name."""
    with _opened(bundle) as archive:
        return {entry.filename: entry.file_size for entry in _safe_entries(archive)}


def read_file(bundle: bytes, name: str, max_bytes: int) -> bytes:
    """Return the first `max_bytes` of one file."""
    with _opened(bundle) as archive, archive.open(name) as file:
        return file.read(max_bytes)


def unpack(bundle: bytes, target: Path) -> None:
    """Extract the bundle into `target`.

    zipfile never reads past an entry's declared size, so a false size cannot evade the limits.
    """
    with _opened(bundle) as archive:
        for entry in _safe_entries(archive):
            file = target / entry.filename
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as output:
                output.write(archive.read(entry))
            if entry.external_attr >> 16 & stat.S_IXUSR:
                file.chmod(0o755)


@contextmanager
def _opened(bundle: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise BundleError(f"The bundle cannot be unpacked: {error}. Submit it again.") from None


def _safe_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    if len(entries) > limits.BUNDLE_FILES:
        raise BundleError(f"The bundle has over {limits.BUNDLE_FILES:,} files. Leave some out.")
    if sum(entry.file_size for entry in entries) > limits.UNPACKED_BYTES:
        raise BundleError(f"The bundle unpacks to over {size(limits.UNPACKED_BYTES)}. Trim it.")
    for entry in entries:
        name = entry.filename
        if "\\" in name or {"", ".", ".."} & set(name.split("/")):
            raise BundleError(f"The bundle's path {name!r} must be relative and stay inside it.")
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG):
            raise BundleError(
                f"The bundle's {name!r} is a link or a device. Bundle regular files only."
            )
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BundleError(f"The bundle's {name!r} must be stored or deflated. Zip it again.")
    return entries
