"""Finding and saving the server's URL and the token for it."""

import json
import os
from typing import Any, NamedTuple

from trainprobe.home import data_folder
from trainprobe_common.errors import ClientError, NoServer
from trainprobe_common.files import atomic_write

DEFAULT_PORT = 8765
_FILE = "credentials.json"


class Credentials(NamedTuple):
    url: str
    token: str


def find_credentials(url: str | None = None, token: str | None = None) -> Credentials:
    """Take each from the arguments, else the environment, else the saved credentials.

    A saved token is sent only to the server that it was saved for.
    """
    saved = read_saved()
    url = (url or os.environ.get("TRAINPROBE_URL") or saved.get("default", "")).strip().rstrip("/")
    token = token or os.environ.get("TRAINPROBE_TOKEN") or saved.get("tokens", {}).get(url)
    if not url and not token:
        raise NoServer(
            "No server is known. Start one with `trainprobe up`, or set TRAINPROBE_URL and "
            "TRAINPROBE_TOKEN. `trainprobe run` needs no server."
        )
    url = url or f"http://127.0.0.1:{DEFAULT_PORT}"
    if not url.startswith(("http://", "https://")):
        raise ClientError(f"The server's URL, `{url}`, must start with http:// or https://.")
    if not token:
        raise ClientError(f"There is no token for {url}. Set TRAINPROBE_TOKEN.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ClientError("The token holds characters that no token has. Copy it again.")
    return Credentials(url, token)


def read_saved() -> dict[str, Any]:
    file = data_folder() / _FILE
    try:
        return dict(json.loads(file.read_text()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise ClientError(f"{file} cannot be read: {error}. Delete it and sign in again.") from None


def save_credentials(credentials: Credentials) -> None:
    """Save the token and make its server the default, in a file that only the user can read."""
    tokens = read_saved().get("tokens", {}) | {credentials.url: credentials.token}
    folder = data_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_write(folder / _FILE, 0o600) as draft:
        draft.write_text(json.dumps({"default": credentials.url, "tokens": tokens}))
