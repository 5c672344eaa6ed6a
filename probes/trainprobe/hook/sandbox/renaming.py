"""Falls back to copying, as `mv` does, when an overlay refuses to rename a lower layer's folder."""

import errno
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from ..patching import wrap
from .plan import SandboxPlan


def install(plan: SandboxPlan) -> None:
    for name in ("os:rename", "os:replace"):
        wrap(name, partial(_rename, plan))


def _rename(
    plan: SandboxPlan, rename: Callable[..., None], /, src: Any, dst: Any, **options: Any
) -> None:
    try:
        rename(src, dst, **options)
    except OSError as error:
        paths = [os.path.realpath(os.fsdecode(path)) for path in (src, dst)]
        if error.errno != errno.EXDEV or options or not all(map(plan.protects, paths)):
            raise
        import shutil  # slow to import, and seldom needed

        if os.path.isdir(dst):
            os.rmdir(dst)
        if os.path.isdir(src):
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:  # from one overlay to another
            rename(shutil.copy2(src, f"{paths[1]}.{os.getpid()}", follow_symlinks=False), dst)
            os.unlink(src)
