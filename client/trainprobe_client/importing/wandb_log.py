"""Read a `run-*.wandb` file. It is a LevelDB log, for which W&B's package has no reader."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

_MAGIC, _BLOCK_BYTES = b":W&B\xe1\xbe\x00", 32768
#: A checksum, a length, and whether it is a whole record or its first, a middle or its last piece.
_HEADER = struct.Struct("<IHB")
_FULL, _LAST = 1, 4


def records(file: Path) -> Iterator[tuple[bytes, int]]:
    """Yield each record with the offset of its end. Stop at one that is cut off or damaged."""
    with file.open("rb") as log:
        if log.read(len(_MAGIC)) != _MAGIC:
            return
        pieces = []
        while True:
            if (room := -log.tell() % _BLOCK_BYTES) < _HEADER.size:
                log.read(room)  # padding
            if len(header := log.read(_HEADER.size)) < _HEADER.size:
                return
            checksum, length, kind = _HEADER.unpack(header)
            pieces.append(log.read(length))
            if zlib.crc32(pieces[-1], zlib.crc32(bytes([kind]))) != checksum:
                return
            if kind in (_FULL, _LAST):
                yield b"".join(pieces), log.tell()
                pieces = []
