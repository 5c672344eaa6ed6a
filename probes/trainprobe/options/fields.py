"""A probe's options, flattened for whatever makes flags, forms or a reference of them."""

from typing import Any

from pydantic import BaseModel

from trainprobe.options.base import Probe


class OptionField(BaseModel):
    name: str
    #: The JSON type of one value: `number`, `integer`, `string` or `boolean`.
    type: str
    #: Whether it takes one value, a list of them, or either.
    single: bool
    many: bool
    choices: list[str]
    default: Any
    help: str
    #: Whether every probe has it.
    common: bool


def fields_of(probe: type[Probe]) -> list[OptionField]:
    """The probe's own options, and then those that all share."""
    fields = []
    for name, schema in probe.model_json_schema()["properties"].items():
        forms = [form for form in schema.get("anyOf", [schema]) if form["type"] != "null"]
        one = forms[0].get("items", forms[0])
        field = OptionField(
            name=name,
            type=one["type"],
            single=any(form["type"] != "array" for form in forms),
            many=any(form["type"] == "array" for form in forms),
            choices=one.get("enum", []),
            default=schema.get("default"),
            help=schema.get("description", ""),
            common=name in Probe.model_fields,
        )
        if name != "kind":
            fields.append(field)
    return sorted(fields, key=lambda field: field.common)
