"""The bodies of the routes about a run's files."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from trainprobe import OptionError
from trainprobe_common import limits
from trainprobe_common.schemas import Digest, Request

#: The code of the finding that says why some files are not on the server.
NOT_KEPT = "files_not_kept"
#: Those that a browser shows and cannot run. One is kept for each step at which it was saved.
IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def image_type(name: str) -> str | None:
    return IMAGE_TYPES.get(PurePosixPath(name).suffix.lower())


def check_name(name: str) -> str:
    """A file's name never leads out of the folder that it is written to, on any system."""
    is_inside = not {"", ".", ".."} & set(name.split("/")) and name[1:2] != ":"
    if not is_inside or "\\" in name or not name.isprintable():
        raise ValueError("it should be a relative path of printable characters, with no `..`")
    if len(name) > limits.FILE_NAME_CHARACTERS:
        raise ValueError(f"it should have at most {limits.FILE_NAME_CHARACTERS} characters")
    return name


def stored_at(reference: object) -> tuple[str, str] | None:
    """The run and the file that a `checkpoint` names, if it is not a local path.

    >>> stored_at("run:b7k2m9/last/model.pt"), stored_at("model.pt")
    (('b7k2m9', 'last/model.pt'), None)
    """
    if not (isinstance(reference, str) and reference.startswith("run:")):
        return None
    run_id, _, name = reference.removeprefix("run:").partition("/")
    if not (run_id and name):
        raise OptionError(f"`{reference}` should name a run and its file, as in run:ID/model.pt.")
    return run_id, name


FileName = Annotated[str, AfterValidator(check_name)]


class NewFile(Request):
    path: FileName
    pieces: list[Digest] = Field(max_length=limits.PIECES_AT_ONCE, description="In order.")
    step: float | None = Field(None, description="The training step at which it was saved.")
    relative: bool = Field(False, description="The step counts from where the run had got to.")


class FileChanges(Request):
    """All are made, or none."""

    add: list[NewFile] = Field([], max_length=limits.FILES_PER_RUN)
    remove: list[FileName] = Field([], max_length=limits.FILES_PER_RUN)


class StoredFile(BaseModel):
    id: int = Field(description="Tells an image's versions apart.")
    path: FileName
    size: int
    step: float | None
    saved_at: datetime
    pieces: list[Digest] = Field([], description="Their SHA-256s, if they were asked for.")
