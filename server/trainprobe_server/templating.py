"""Rendering the server's HTML templates, with autoescaping."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader


@cache
def _templates() -> Environment:
    return Environment(loader=PackageLoader("trainprobe_server"), autoescape=True)


def render(name: str, /, **context: Any) -> str:
    return _templates().get_template(f"{name}.html").render(**context)
