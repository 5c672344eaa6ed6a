"""Installs the patches that each Python process of a probed command needs."""

import os
import shutil
from contextlib import suppress
from functools import partial
from typing import Any

from ..patching import wrap
from . import memmaps, programs, trackers, uploads
from .plan import SandboxPlan

#: A folder in `~/.cache` that exists only in a probe's sandbox.
DOWNLOADS = "trainprobe-downloads"
#: Functions that take a URL and a file name, each with the keyword of the file name.
_DOWNLOADERS = {
    "urllib.request:urlretrieve": "filename",
    "torch.hub:download_url_to_file": "dst",
    "torchvision.datasets.utils:_urlretrieve": "filename",
}


def install(plan: SandboxPlan) -> None:
    trackers.install()
    uploads.install(plan)
    programs.install(plan)
    memmaps.install(plan)
    for name, keyword in _DOWNLOADERS.items():
        wrap(name, partial(_download_once, keyword))


def _download_once(keyword: str, download: Any, url: str, *args: Any, **options: Any) -> Any:
    """Download a file, or copy it from an earlier start of the command.

    It is cached apart from its destination. A later start that found it there would assume that it
    had been unpacked too.
    """
    from hashlib import sha256  # slow to import

    if not (file := args[0] if args else options.get(keyword)):
        return download(url, *args, **options)
    cached = os.path.expanduser(f"~/.cache/{DOWNLOADS}/{sha256(str(url).encode()).hexdigest()}")
    if os.path.exists(cached):
        return shutil.copyfile(cached, file), {}
    result = download(url, *args, **options)
    with suppress(OSError):
        os.makedirs(os.path.dirname(cached), exist_ok=True)
        os.replace(shutil.copyfile(file, f"{cached}.{os.getpid()}"), cached)
    return result
