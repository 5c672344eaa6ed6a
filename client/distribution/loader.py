"""Installed as `trainprobe_client.py`: load the real package from the folder beside this file.

That folder goes last on the path, so a full install of trainprobe is used wherever there is one.
A `.pth` file would not work: it is not read in a running notebook, or after `pip install --target`.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_this = Path(__file__).resolve()
sys.path.append(str(_this.with_suffix(".libs")))
_spec = PathFinder.find_spec(__name__, [p for p in sys.path if Path(p).resolve() != _this.parent])
assert _spec and _spec.loader
globals().update(vars(module_from_spec(_spec)))  # this module becomes the package
_spec.loader.exec_module(sys.modules[__name__])
