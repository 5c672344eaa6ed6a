"""An overlay refuses to rename a folder of its lower layers. `mv` then copies it, and so do we."""

import errno
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from ..patching import wrap
from .plan import Plan


def install(plan: Plan) -> None:
    for name in ("os:rename", "os:replace"):
        wrap(name, partial(_rename, plan))


def _rename(plan: Plan, rename: Callable[..., None], /, src: Any, dst: Any, **options: Any) -> None:
    try:
        rename(src, dst, **options)
    except OSError as error:
        paths = [os.path.realpath(os.fsdecode(path)) for path in (src, dst)]
        is_ours = not options and all(map(plan.protects, paths)) and os.path.isdir(src)
        if error.errno != errno.EXDEV or not is_ours:
            raise
        import shutil  # slow to import, and seldom needed

        if os.path.isdir(dst):
            os.rmdir(dst)
        shutil.copytree(src, dst, symlinks=True)
        shutil.rmtree(src)
