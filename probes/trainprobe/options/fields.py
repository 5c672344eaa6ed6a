"""A probe's options as a flat list, from which the CLI builds flags and the dashboard a form."""

from typing import Any

from pydantic import BaseModel

from trainprobe.options.base import Probe


class OptionField(BaseModel):
    name: str
    #: The JSON type of one value: `number`, `integer`, `string` or `boolean`.
    type: str
    #: Whether it accepts one value, and whether it accepts a list. Both may be true.
    single: bool
    many: bool
    choices: list[str]
    default: Any
    help: str
    #: Whether every probe has it.
    common: bool


def fields_of(probe: type[Probe]) -> list[OptionField]:
    """Return the options specific to this probe, followed by those that all probes share."""
    fields = []
    for name, schema in probe.model_json_schema()["properties"].items():
        forms = [form for form in schema.get("anyOf", [schema]) if form["type"] != "null"]
        item = forms[0].get("items", forms[0])
        field = OptionField(
            name=name,
            type=item["type"],
            single=any(form["type"] != "array" for form in forms),
            many=any(form["type"] == "array" for form in forms),
            choices=item.get("enum", []),
            default=schema.get("default"),
            help=schema.get("description", ""),
            common=name in Probe.model_fields,
        )
        if name != "kind":
            fields.append(field)
    return sorted(fields, key=lambda field: field.common)
