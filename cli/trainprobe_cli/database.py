"""Commands that work on the database itself, on the server's machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainprobe_cli.service import load_settings

if TYPE_CHECKING:
    from trainprobe_server.store.db.database import Database
    from trainprobe_server.store.files.file_store import FileStore

commands = typer.Typer()
Archive = Annotated[Path, typer.Argument(metavar="FILE", help="A zip file.")]


@commands.command()
def migrate() -> None:
    """Create or upgrade the database. A new database also gets its first admin."""
    from trainprobe_server import serving
    from trainprobe_server.settings import ServerSettings

    settings = load_settings(ServerSettings)
    database = serving.prepare(settings, f"http://127.0.0.1:{settings.port}")
    print(f"{database.url} is up to date.")


@commands.command()
def backup(
    file: Archive,
    files: Annotated[bool, typer.Option(help="Include the runs' files.")] = True,
) -> None:
    """Back up the database and the runs' files to one file. The server can keep running."""
    from trainprobe_server.store import backup

    rows = backup.backup(_database(), file, _file_store() if files else None)
    print(f"Wrote {rows['runs']:,} runs to {file}.")


@commands.command()
def restore(file: Archive) -> None:
    """Restore a backup into an empty SQLite or PostgreSQL database and its file storage."""
    from trainprobe_server.store import backup

    print(f"Restored {backup.restore(_database(), file, _file_store())['runs']:,} runs.")


def _file_store() -> "FileStore":
    from trainprobe_server.settings import ServerSettings
    from trainprobe_server.store.files.file_store import FileStore

    return FileStore(load_settings(ServerSettings).files)


def _database() -> "Database":
    from trainprobe_server import serving
    from trainprobe_server.settings import ServerSettings

    return serving.connect(load_settings(ServerSettings))
