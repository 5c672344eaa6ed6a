"""Each speed beside its peer or baseline, measured in one run. `make bench` runs this.

A group is a module of this package whose `measure` yields rows: what was measured, and the figure.
"""

import importlib
import os
import pkgutil
import tempfile

from benchmarks import speed
from benchmarks.harness import choose, parser_for, print_table

found = (module.name for module in pkgutil.iter_modules(speed.__path__))
groups = {name: f"{speed.__name__}.{name}" for name in found if not name.startswith("_")}
for name, module in choose(groups, parser_for(__doc__).parse_args().names).items():
    with tempfile.TemporaryDirectory() as os.environ["TRAINPROBE_HOME"]:
        print_table([name, "measured"], importlib.import_module(module).measure())
