"""The schemas of the routes for a run's files, and the wire format of their pieces."""

import hashlib
import struct
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from trainprobe import OptionError
from trainprobe.hook.capture.outbox import check_name as check_name
from trainprobe.reporting.wire import Text
from trainprobe_common import limits
from trainprobe_common.schemas import Digest, Name, RequestBody

#: The code of the finding that says why some files are not on the server.
NOT_KEPT = "files_not_kept"
#: trainprobe's internal files are in this folder. They are listed only on request.
INTERNAL = ".trainprobe/"
#: Pieces of up to this size are sent several to a request.
SMALL_BYTES = limits.PIECE_BYTES // 8
_PIECE_HEADER = struct.Struct("!32sI")
#: Image formats that a browser can show and that cannot hold scripts. All versions are kept.
IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def image_type(name: str) -> str | None:
    return IMAGE_TYPES.get(PurePosixPath(name).suffix.lower())


def parse_file_reference(reference: object) -> tuple[str, str] | None:
    """Split `run:ID/FILE` into the run's id and the file's name. Return `None` for a local path.

    >>> parse_file_reference("run:b7k2m9/last/model.pt"), parse_file_reference("model.pt")
    (('b7k2m9', 'last/model.pt'), None)
    """
    if not (isinstance(reference, str) and reference.startswith("run:")):
        return None
    run_id, _, name = reference.removeprefix("run:").partition("/")
    if not (run_id and name):
        raise OptionError(f"`{reference}` should name a run and its file, as in run:ID/model.pt.")
    return run_id, name


def is_request_full(pieces: int, size: int) -> bool:
    """Return whether one more small piece might not fit in the request."""
    return pieces >= limits.PIECES_PER_REQUEST or size > limits.PIECE_BYTES - 2 * SMALL_BYTES


def join_pieces(contents: Mapping[str, bytes]) -> bytes:
    """Encode pieces, given by digest, as one body. Each follows its digest and its length."""
    return b"".join(
        _PIECE_HEADER.pack(bytes.fromhex(digest), len(content)) + content
        for digest, content in contents.items()
    )


def split_pieces(body: bytes) -> dict[str, bytes]:
    """Undo `join_pieces`, and check each piece against its digest."""
    contents, start = {}, 0
    for _ in range(limits.PIECES_PER_REQUEST):
        if len(body) - start < _PIECE_HEADER.size:
            break
        digest, length = _PIECE_HEADER.unpack_from(body, start)
        start += _PIECE_HEADER.size + length
        contents[digest.hex()] = content = body[start - length : start]
        if hashlib.sha256(content).digest() != digest:
            raise ValueError(f"The piece {digest.hex()} fails its checksum")
    if start != len(body) or not contents:
        raise ValueError(f"It should hold from 1 to {limits.PIECES_PER_REQUEST:,} whole pieces")
    return contents


FileName = Annotated[str, AfterValidator(check_name)]


class NewFile(RequestBody):
    path: FileName
    pieces: list[Digest] = Field(
        max_length=limits.PIECES_AT_ONCE, description="The SHA-256 of each piece, in order."
    )
    step: float | None = Field(None, description="The training step at which it was saved.")
    relative: bool = Field(
        False, description="Whether the step counts from where the run was resumed."
    )
    key: Name | None = Field(
        None, description="The key under which it was logged. All versions are kept."
    )
    caption: Text = Field("", max_length=limits.CAPTION_CHARACTERS)


class FileChanges(RequestBody):
    """Files to add and to remove, in one transaction."""

    add: list[NewFile] = Field([], max_length=limits.FILES_PER_RUN + limits.OLD_IMAGES_PER_RUN)
    remove: list[FileName] = Field([], max_length=limits.FILES_PER_RUN)
    abandon_others: bool = Field(
        False, description="Also delete the uploaded pieces that no file uses."
    )


class PieceList(RequestBody):
    digests: list[Digest] = Field(min_length=1, max_length=limits.PIECES_PER_REQUEST)


class StoredFile(BaseModel):
    id: int = Field(description="Distinguishes the versions of an image.")
    path: FileName
    size: int
    step: float | None
    saved_at: datetime
    pieces: list[Digest] = Field([], description="The SHA-256 of each piece, if requested.")


class LoggedFile(BaseModel):
    id: int = Field(description="Pass it to /file as `version`.")
    path: str
    step: float | None
    caption: str


class LoggedMedia(BaseModel):
    files: dict[str, list[LoggedFile]] = Field(
        {}, description="Each key's files, ordered by step and then by arrival."
    )
    histograms: dict[str, int] = Field({}, description="Each key's number of histograms.")
