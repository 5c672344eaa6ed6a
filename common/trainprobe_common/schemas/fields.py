"""Field types that many schemas share, and validating a request before it is sent."""

import json
import re
import secrets
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationError,
)

from trainprobe import OptionError
from trainprobe.reporting.wire import storable
from trainprobe.workloads.script import split_words
from trainprobe_common import limits
from trainprobe_common.schemas.wording import DIGEST, RUN_ID, describe_error

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
Role = Literal["admin", "member", "viewer", "worker"]
DeviceKind = Literal["cuda", "mps", "cpu"]
Kind = Literal["probe", "tracked", "command", "study"]
#: The kinds of run that log metrics.
TRAINING = ("tracked", "command")
ENDED = ("succeeded", "failed", "cancelled")


def new_run_id() -> str:
    """Return a random id with no look-alike characters, and no vowels that could spell words."""
    return "".join(secrets.choice("23456789bcdfghjkmnpqrstvwxz") for _ in range(10))


def as_name(text: str) -> str:
    """Clean and shorten any text to fit a `Name`. The result may be empty."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", storable(text)).strip()[: limits.NAME_CHARACTERS].strip()


def _check_storable_json(settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        text = json.dumps(settings, allow_nan=False, ensure_ascii=False)
        text.encode()
    except ValueError:
        raise ValueError("it should hold only finite numbers and valid Unicode") from None
    if "\\u0000" in text.replace("\\\\", ""):
        raise ValueError("it should hold no NUL character")
    if len(text) > limits.SETTINGS_CHARACTERS:
        raise ValueError(f"it should be at most {limits.SETTINGS_CHARACTERS:,} characters of JSON")
    if "\n" + " " * limits.JSON_DEPTH in json.dumps(settings, indent=1):
        raise ValueError(f"it should be nested at most {limits.JSON_DEPTH} deep")
    return settings


def accepts_text(parse: Callable[[str], object], kind: Any) -> BeforeValidator:
    """Return a validator with which a field also accepts a string, parsed by `parse`."""

    def validate(given: object) -> object:
        if len(str(given)) > limits.SETTINGS_CHARACTERS:
            raise ValueError(f"it should be at most {limits.SETTINGS_CHARACTERS:,} characters")
        try:
            return parse(given) if isinstance(given, str) else given
        except OptionError as error:
            raise ValueError(str(error).removesuffix(".")) from None

    return BeforeValidator(validate, json_schema_input_type=kind | str)


_NO_CONTROL_CHARACTERS = r"^[^\x00-\x1f\x7f]*$"
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True,
        min_length=1,
        max_length=limits.NAME_CHARACTERS,
        pattern=_NO_CONTROL_CHARACTERS,
    ),
]
PathText = Annotated[str, StringConstraints(max_length=4096, pattern=_NO_CONTROL_CHARACTERS)]
RunId = Annotated[str, StringConstraints(pattern=RUN_ID)]
Digest = Annotated[str, StringConstraints(pattern=DIGEST)]
Settings = Annotated[dict[str, JsonValue], AfterValidator(_check_storable_json)]
Tags = Annotated[list[Name], Field(max_length=limits.TAGS_PER_RUN)]
Words = Annotated[
    list[Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]],
    accepts_text(split_words, list[str]),
]
Priority = Annotated[
    int,
    Field(ge=-1000, le=1000, description="Among one user's runs, a higher priority goes first."),
]


class RequestBody(BaseModel):
    """The base of request bodies. An unknown field is an error, so that a typo is not ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


Body = TypeVar("Body", bound=BaseModel)


def checked(kind: type[Body], fields: dict[str, Any]) -> Body:
    """Validate `fields` as a request body, or raise an `OptionError` that names the bad field."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        field = "".join(f"`{name}`: " for name in problem["loc"][:1])
        raise OptionError(f"{field}{describe_error(problem)}.") from None
