"""The checkout in the forms that pip installs from."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, need_program
from trainprobe.workloads.project import project_files


def build_wheel(project, folder):
    """Build a wheel from a source distribution, so that both are tested."""
    out = Path(tempfile.mkdtemp(dir=folder))
    subprocess.run([sys.executable, "-m", "build", "-o", out, project], check=True)
    [wheel] = out.glob("*.whl")
    return wheel


def git_url(repository):
    """Return the URL of a new repository that has the checkout's files, committed or not."""
    for file in project_files(ROOT):
        copy = repository / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    git = [need_program("git"), "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *arguments], cwd=repository, check=True, capture_output=True)
    return f"git+{repository.as_uri()}"
