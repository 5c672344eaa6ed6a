"""Python imports this as it starts, where `--watch` has put this folder on its path."""

import contextlib
import importlib
import sys
from pathlib import Path

# The environment may have a module of this name too, which this one would hide.
sys.path = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
_this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _this)

try:
    from trainprobe_worker.launched.watching import watch_torch
except ImportError as error:
    print(f"trainprobe cannot watch {sys.executable}: {error}", file=sys.stderr)
else:
    watch_torch()
