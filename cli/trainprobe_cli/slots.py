"""`trainprobe slots`: what each slot is doing, and holding one back."""

from typing import Annotated

import typer

from trainprobe_cli.common import call

commands = typer.Typer(help="Show the slots and the queue; pause, drain, resume or reserve slots.")
Which = Annotated[
    str, typer.Argument(metavar="SLOT", help="worker/slot, or a worker for all its slots.")
]


@commands.callback(invoke_without_command=True)
def _show(context: typer.Context) -> None:
    if context.invoked_subcommand is not None:
        return
    from trainprobe_cli.tables import print_table
    from trainprobe_common.team import Workers

    workers = Workers.model_validate(call("GET", "/workers"))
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
        line = (
            [r.id, r.waiting.place, r.owner, r.waiting.reason] for r in workers.queue if r.waiting
        )
        print_table(["run", "place", "owner", "why it waits"], line)


@commands.command()
def pause(which: Which) -> None:
    """Hand the present run back to the queue, and take no more."""
    _change(which, "is paused", mode="paused")


@commands.command()
def drain(which: Which) -> None:
    """Finish the present run, and take no more."""
    _change(which, "is draining", mode="draining")


@commands.command()
def resume(which: Which) -> None:
    """Take runs again."""
    _change(which, "is active", mode="active")


@commands.command()
def reserve(which: Which) -> None:
    """Keep it for probes: it takes no launched run."""
    _change(which, "is kept for probes", probes_only=True)


@commands.command()
def unreserve(which: Which) -> None:
    """Let it take launched runs again."""
    _change(which, "takes any run", probes_only=False)


def _change(which: str, outcome: str, **changes: object) -> None:
    from trainprobe.errors import OptionError, suggest

    slots = {f"{slot['worker']}/{slot['name']}": slot for slot in call("GET", "/workers")["slots"]}
    chosen = [name for name, slot in slots.items() if which in (name, slot["worker"])]
    if not chosen:
        raise OptionError(f"There is no slot `{which}`. {suggest(which, slots)}")
    for name in chosen:
        call("PATCH", f"/slots/{slots[name]['key']}", json=changes)
        print(f"{name} {outcome}.")
