"""A job sees its project as a shell would, and the user's folder never changes."""

import os

import pytest

from tests.support import write_tree
from tests.support.workspace import run_in
from trainprobe.workspace.changes import ChangeTracker


def written(workspace):
    changes = ChangeTracker(workspace).read()
    return {
        os.path.relpath(key.removeprefix("tree"), workspace.project): (
            workspace.folder / key
        ).read_text()
        for key, entry in changes.items()
        if entry.kind == "file"
    }


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("Path('model.pt').write_text('new')", {"model.pt": "new"}),
        ("os.mkdir('out'); Path('out/a').write_text('new')", {"out/a": "new"}),
        ("Path('kept/a').write_text('new')", {"kept/a": "new"}),
        ("open('checkpoints/best.pt', 'a').write('!')", {"checkpoints/best.pt": "a week!"}),
        (
            "Path('a').write_text('new'); os.replace('a', 'checkpoints/best.pt')",
            {"checkpoints/best.pt": "new"},
        ),
        ("shutil.rmtree('checkpoints'); assert not os.path.exists('checkpoints')", {}),
        ("os.rename('checkpoints/old', 'older')", {"older/1.pt": "old"}),
        (
            "os.system('echo -n new > checkpoints/best.pt; rm -r checkpoints/old')",
            {"checkpoints/best.pt": "new"},
        ),
        ("Path(PROJECT, 'checkpoints/best.pt').write_text('new')", {"checkpoints/best.pt": "new"}),
        ("open('config.yaml', 'r+').close(); os.mkdir('.cache'); open('.cache/a', 'w')", {}),
    ],
)
def test_a_jobs_writes_stay_in_its_workspace(users_project, code, files):
    before, workspace = users_project.contents(), users_project.workspace()
    run_in(workspace, code.replace("PROJECT", repr(str(users_project.root))))
    assert written(workspace) == files
    assert users_project.contents() == before


def test_a_path_outside_the_project_is_real(users_project, tmp_path):
    write_tree(tmp_path, {"data/x": "rows"})
    code = f"print(Path('../data/x').read_text()); Path({str(tmp_path)!r}, 'data/y').touch()"
    assert run_in(users_project.workspace(), code) == "rows"
    assert (tmp_path / "data/y").exists()


def test_a_link_to_another_disk_is_guarded_too(users_project, tmp_path):
    write_tree(tmp_path, {"disk/best.pt": "a week"})
    (users_project.root / "runs").symlink_to(tmp_path / "disk")
    workspace = users_project.workspace()
    run_in(workspace, "open('runs/best.pt', 'a').write('!')")
    assert written(workspace) == {"runs/best.pt": "a week!"}
    assert (tmp_path / "disk/best.pt").read_text() == "a week"


def test_a_program_cannot_change_data_that_is_too_large_to_copy(users_project):
    write_tree(users_project.root, {f"data/{number}": "row" for number in range(3100)})
    before, workspace = users_project.contents(), users_project.workspace()
    code = "os.system('echo > data/0; rm data/1'); Path('data/2').write_text('new')"
    assert run_in(workspace, f"{code}; print(Path('data/3').read_text())") == "row"
    assert written(workspace) | {"data/0": "\n"} == {"data/0": "\n", "data/2": "new"}
    assert users_project.contents() == before


def test_an_editable_install_imports_the_code_as_it_was_submitted(users_project, tmp_path):
    write_tree(users_project.root, {"src/net.py": "print('edited since')"})
    workspace = users_project.workspace()
    run_in(workspace, "Path('src/net.py').write_text('print(\"submitted\")')")
    assert (
        run_in(workspace, "import net", PYTHONPATH=str(users_project.root / "src")) == "submitted"
    )
