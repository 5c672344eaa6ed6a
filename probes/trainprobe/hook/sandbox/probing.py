"""What each Python process of a probe needs beyond its view of the disk."""

import os
import shutil
from contextlib import suppress
from functools import partial
from typing import Any

from ..patching import wrap
from . import memmaps, programs, trackers, uploads
from .plan import Plan

#: The name of a folder in `~/.cache`, which only the starts of a probe see.
DOWNLOADS = "trainprobe-downloads"
#: Functions that take an address and a file's name, with the keyword of the latter.
_DOWNLOADERS = {
    "urllib.request:urlretrieve": "filename",
    "torch.hub:download_url_to_file": "dst",
    "torchvision.datasets.utils:_urlretrieve": "filename",
}


def install(plan: Plan) -> None:
    trackers.install()
    uploads.install(plan)
    programs.install(plan)
    memmaps.install(plan)
    for name, keyword in _DOWNLOADERS.items():
        wrap(name, partial(_download_once, keyword))


def _download_once(keyword: str, download: Any, url: str, *args: Any, **options: Any) -> Any:
    """The file is not left in its place, where a later start would take it as unpacked too."""
    from hashlib import sha256  # slow to import

    if not (file := args[0] if args else options.get(keyword)):
        return download(url, *args, **options)
    kept = os.path.expanduser(f"~/.cache/{DOWNLOADS}/{sha256(str(url).encode()).hexdigest()}")
    if os.path.exists(kept):
        return shutil.copyfile(kept, file), {}
    result = download(url, *args, **options)
    with suppress(OSError):
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        os.replace(shutil.copyfile(file, f"{kept}.{os.getpid()}"), kept)
    return result
