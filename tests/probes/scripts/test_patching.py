"""The hook wraps a library's functions whatever the order of the script's imports."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
from trainprobe.hook.patching import on_import, wrap
on_import("inner", lambda _: wrap("outer:clip", lambda real: f"wrapped {real()}"))
import outer
print(outer.clip())
"""


def test_a_module_that_is_still_being_imported_is_wrapped_once_it_has_loaded():
    """This happens to `accelerate.accelerator`, in a script that imports that before torch."""
    Path("inner.py").touch()
    Path("outer.py").write_text("import inner\ndef clip(): return 'clip'")
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "wrapped clip\n"
