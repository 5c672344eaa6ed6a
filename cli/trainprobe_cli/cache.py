"""`trainprobe cache`: the warm-ups and trials kept on this machine."""

import time

import typer

commands = typer.Typer(help="List or clear this machine's cache of warm-ups and trials.")


@commands.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_entries()


@commands.command("list")
def list_entries() -> None:
    """List the entries, the most recently used first."""
    from trainprobe.caching.store import Cache
    from trainprobe.words import counted, size
    from trainprobe_cli.tables import print_table

    cache = Cache()
    entries = cache.entries()
    rows = []
    for entry in entries:
        setup, _, rest = entry.key.partition("_")
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used_at))
        rows.append([setup[:8], rest.rpartition("_")[0], size(entry.size), used])
    if rows:
        print_table(["set-up", "what", "size", "last used"], rows)
    total = f"{size(sum(entry.size for entry in entries))} of {size(cache.capacity)}"
    print(f"{counted(len(entries), 'entry', 'entries')}, {total}, in {cache.folder}")


@commands.command()
def clear() -> None:
    """Delete every entry. Later probes will compute them again."""
    from trainprobe.caching.store import Cache
    from trainprobe.words import size

    cache = Cache()
    freed = sum(entry.size for entry in cache.entries())
    cache.clear()
    print(f"Freed {size(freed)}.")
