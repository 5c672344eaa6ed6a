"""Field types that survive strict JSON, and the version of the report format."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, FiniteFloat, PlainSerializer, WithJsonSchema

#: The version of events and reports. Clients refuse a higher one, so only a new layout raises it.
FORMAT = 1
_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def spell_non_finite(column: list[float]) -> Any:
    """Replace NaN and the infinities with strings that both Python and JavaScript can parse.

    >>> spell_non_finite([1.5, math.nan, -math.inf])
    [1.5, 'NaN', '-Infinity']
    """
    if math.isfinite(sum(column)):
        return column
    return [x if math.isfinite(x) else _SPELLINGS[str(x)] for x in column]


def storable(text: str) -> str:
    """Replace what UTF-8 or PostgreSQL cannot hold: lone surrogates and NUL."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\N{SYMBOL FOR NULL}")


Text = Annotated[str, BeforeValidator(lambda v: storable(v) if isinstance(v, str) else v)]
Scalar = int | FiniteFloat | Text | None
Numbers = Annotated[
    list[float],
    PlainSerializer(spell_non_finite, when_used="json"),
    WithJsonSchema(
        {
            "type": "array",
            "items": {"anyOf": [{"type": "number"}, {"enum": [*_SPELLINGS.values()]}]},
        }
    ),
]
