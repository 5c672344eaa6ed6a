"""The flags of every command that queues a job: `submit`, `launch` and `tune`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from trainprobe_cli.common import AsJson, Detach, Project, RunName

_Command = Callable[..., None]


def term(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Where and when")


@dataclass(kw_only=True)
class JobFlags:
    name: RunName = None
    project: Project = None
    tag: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A tag for the run.")] = None
    queue: Annotated[str | None, term("NAME", "Only workers that serve this queue.")] = None
    device: Annotated[str | None, term("cuda|mps|cpu", "Only this kind of device.")] = None
    gpus: Annotated[int | None, term("N", "Slots of one machine, for it or each trial.")] = None
    min_gpu_memory: Annotated[float | None, term("GB", "Only a GPU with this much.")] = None
    time_limit: Annotated[float | None, term("SECONDS", "Fail the job after this long.")] = None
    memory_limit: Annotated[float | None, term("GB", "Fail it past this much host memory.")] = None
    priority: Annotated[int | None, term("N", "Higher goes first, among your own runs.")] = None
    detach: Detach = False
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would be uploaded, and stop.")
    ] = False
    as_json: AsJson = False

    @property
    def details(self) -> dict[str, Any]:
        """As the request's fields. Those that were not given are left to the server."""
        fields = given(vars(self))
        for name in ("tag", "detach", "dry_run", "as_json"):
            fields.pop(name, None)
        return fields | {"tags": self.tag or []}


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in flags.items() if v is not False and v not in (None, [])}


def with_flags(name: str, group: type) -> Callable[[_Command], _Command]:
    """Typer sees the fields of a dataclass in place of the keyword-only parameter `name`."""
    shared = inspect.signature(group).parameters

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gathering(*arguments: Any, **flags: Any) -> None:
            gathered = group(**{field: flags.pop(field) for field in shared})
            command(*arguments, **{name: gathered}, **flags)

        parameters = [
            parameter
            for own in inspect.signature(command).parameters.values()
            for parameter in (shared.values() if own.name == name else [own])
        ]
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathering

    return decorate


with_job_flags = with_flags("job", JobFlags)
