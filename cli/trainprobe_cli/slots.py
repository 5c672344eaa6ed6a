"""`trainprobe slots`: show and control the workers' slots. A slot runs one job at a time."""

from typing import Annotated

import typer

from trainprobe_cli.common import call_api

commands = typer.Typer(help="Show the workers' slots and the queue, or pause and reserve slots.")
SlotName = Annotated[
    str, typer.Argument(metavar="SLOT", help="WORKER/SLOT, or just WORKER for all its slots.")
]


@commands.callback(invoke_without_command=True)
def _list_slots(context: typer.Context) -> None:
    if context.invoked_subcommand is not None:
        return
    from trainprobe_cli.tables import print_table
    from trainprobe_common.team import Workers

    workers = Workers.model_validate(call_api("GET", "/workers"))
    rows = (
        [
            f"{s.worker}/{s.name}",
            s.device,
            s.mode + ", probes only" * s.probes_only,
            f"{s.run.id} of {s.run.owner}" if s.run else s.idle_because,
        ]
        for s in workers.slots
    )
    print_table(["slot", "device", "mode", "doing"], rows)
    if workers.queue:
        print()
        queued = (
            [r.id, r.waiting.place, r.owner, r.waiting.reason] for r in workers.queue if r.waiting
        )
        print_table(["run", "place", "owner", "why it waits"], queued)


@commands.command()
def pause(slot_name: SlotName) -> None:
    """Put the slot's current run back in the queue, and accept no more runs."""
    _change(slot_name, "is paused", mode="paused")


@commands.command()
def drain(slot_name: SlotName) -> None:
    """Let the slot finish its current run, and accept no more runs."""
    _change(slot_name, "is draining", mode="draining")


@commands.command()
def resume(slot_name: SlotName) -> None:
    """Let a paused or drained slot accept runs again."""
    _change(slot_name, "is active", mode="active")


@commands.command()
def reserve(slot_name: SlotName) -> None:
    """Reserve a slot for probes, so that it accepts no launched runs."""
    _change(slot_name, "is reserved for probes", probes_only=True)


@commands.command()
def unreserve(slot_name: SlotName) -> None:
    """Let a reserved slot accept launched runs again."""
    _change(slot_name, "accepts any run", probes_only=False)


def _change(slot_name: str, outcome: str, **changes: object) -> None:
    from trainprobe.errors import OptionError, suggest

    slots = {
        f"{slot['worker']}/{slot['name']}": slot for slot in call_api("GET", "/workers")["slots"]
    }
    chosen = [name for name, slot in slots.items() if slot_name in (name, slot["worker"])]
    if not chosen:
        raise OptionError(f"There is no slot `{slot_name}`. {suggest(slot_name, slots)}")
    for name in chosen:
        call_api("PATCH", f"/slots/{slots[name]['key']}", json=changes)
        print(f"{name} {outcome}.")
