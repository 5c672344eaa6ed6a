"""Pydantic's validation errors, reworded for users."""

import re
from collections.abc import Mapping
from typing import Any

RUN_ID = r"^[0-9A-Za-z]{6,40}$"
DIGEST = r"^[0-9a-f]{64}$"

_BY_TYPE = {
    "missing": "it is required",
    "extra_forbidden": "there is no such field",
    "string_too_long": "it may have at most {max_length:,} characters",
    "string_too_short": "it cannot be empty",
    "string_unicode": "it should be valid Unicode text",
    "string_type": "it should be text",
    "too_long": "it may have at most {max_length:,} items",
    "too_short": "it needs {min_length:,} or more items",
    "greater_than_equal": "it should be at least {ge:,}",
    "less_than_equal": "it should be at most {le:,}",
    "union_tag_invalid": "its kind should be one of {expected_tags}",
    "union_tag_not_found": "it needs a `kind`",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "it should be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "it should be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "it should be true or false"),
}
_BY_PATTERN = {
    RUN_ID: "it should be a run's id, of 6 to 40 letters and digits",
    DIGEST: "it should be a SHA-256, in lower-case hexadecimal",
}


def describe_error(problem: Mapping[str, Any]) -> str:
    """Describe one validation error as a clause, with no full stop.

    >>> describe_error({"type": "greater_than", "msg": "Input should be greater than 0"})
    'it should be greater than 0'
    """
    context = problem.get("ctx", {})
    pattern = context.get("pattern", "")
    if pattern.startswith(r"^[^\x00"):
        return "it cannot hold a control character, such as a line break or NUL"
    if pattern in _BY_PATTERN:
        return _BY_PATTERN[pattern]
    if problem["type"] in _BY_TYPE:
        return _BY_TYPE[problem["type"]].format(**context)
    return re.sub(
        r"^(Input|String) should", "it should", problem["msg"].removeprefix("Value error, ")
    )
