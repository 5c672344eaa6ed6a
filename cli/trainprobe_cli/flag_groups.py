"""Builds a command's flags at run time. Typer reads them from the function's signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

CommandFunction = Callable[..., None]


def set_parameters(command: CommandFunction, parameters: list[inspect.Parameter]) -> None:
    """Make Typer see these parameters in place of the function's real ones."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def with_flags(name: str, group: type) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command a flag for each field of the dataclass `group`.

    The command receives them as one instance, in its keyword-only parameter `name`.
    """
    fields = inspect.signature(group).parameters

    def decorate(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def wrapper(*arguments: Any, **flags: Any) -> None:
            instance = group(**{field: flags.pop(field) for field in fields})
            command(*arguments, **{name: instance}, **flags)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            parameters += fields.values() if parameter.name == name else [parameter]
        set_parameters(wrapper, parameters)
        return wrapper

    return decorate


def drop_unset(flags: dict[str, Any]) -> dict[str, Any]:
    """Return only the flags that the user gave. A value of 0 counts as given."""
    return {name: v for name, v in flags.items() if v is not False and v not in (None, [])}
