import contextlib
import io
import os
import stat
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_tree
from trainprobe_client import BundleError
from trainprobe_client.bundle import Bundle
from trainprobe_common import archive, limits


def zipped(name, content=b"", mode=stat.S_IFREG):
    entry, buffer = zipfile.ZipInfo(name), io.BytesIO()
    entry.external_attr = mode << 16
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def test_a_bundle_excludes_ignored_files_secrets_and_outside_links(tmp_path):
    kept = {
        ".gitignore": "*.log\n/build\n!.env\n[\n",
        ".trainprobeignore": "notes/\r\n".encode("utf-16"),
        "src/.gitignore": "\ufeff!keep.log\r\nlocal.py\r\n",
        "src/train.py": "",
        "src/keep.log": "",
        "src/build/code.py": "",
    }
    excluded = [
        ".git/HEAD",
        ".env",
        "src/.env.local",
        "a.log",
        "build/x",
        "notes/x",
        "src/local.py",
    ]
    excluded += ["any name/pyvenv.cfg", "any name/lib/x.py", "src/__pycache__/x.pyc"]
    root = write_tree(tmp_path / "project", kept | dict.fromkeys(excluded, ""))
    write_tree(tmp_path, {"outside.txt": "secret"})
    (root / "out").symlink_to(tmp_path / "outside.txt")
    (root / "secrets").symlink_to(root / ".env")
    (root / "alias.py").symlink_to(root / "src/train.py")
    os.mkfifo(root / "pipe")

    assert Bundle.around(root / "src/train.py").sizes.keys() == kept.keys() | {"alias.py"}


def test_the_upload_is_what_git_would_keep(tmp_path, monkeypatch):
    write_tree(tmp_path, {"settings/git/ignore": "private.yaml"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    files = {".gitignore": "data/", "data/loader.py": "", "data/rows": "", "private.yaml": ""}
    root = write_tree(tmp_path / "project", files | {"run.sh": "", "deploy.pem": ""})
    (root / "run.sh").chmod(0o755)
    subprocess.run("git init -q; git add -f data/loader.py deploy.pem", shell=True, cwd=root)
    bundle = Bundle.around(root / "run.sh")
    assert list(bundle.sizes) == [".gitignore", "data/loader.py", "run.sh"]
    archive.unpack(bundle.content, tmp_path / "copy")
    assert os.access(tmp_path / "copy/run.sh", os.X_OK)


def test_no_credentials_are_uploaded_from_a_home_folder(tmp_path, monkeypatch):
    secrets = [".netrc", ".ssh/id_rsa", "a/.aws/credentials", "a/KEY.PEM", "a/.git-credentials"]
    secrets += ["hf/huggingface/token", ".any-program/token", "trainprobe/admin-token"]
    write_tree(tmp_path, dict.fromkeys(["train.py", *secrets], ""))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TRAINPROBE_HOME", str(tmp_path / "trainprobe"))
    assert list(Bundle.around(tmp_path / "train.py").sizes) == ["train.py"]


def test_a_folder_that_git_ignores_is_a_project_of_its_own(tmp_path):
    write_tree(tmp_path, {".git/HEAD": "", ".gitignore": "*", "idea/train.py": "", "idea/b.py": ""})
    assert list(Bundle.around(tmp_path / "idea/train.py").sizes) == ["b.py", "train.py"]


def test_the_digest_depends_on_content_alone(tmp_path):
    file = write_tree(tmp_path, {"train.py": "a"}) / "train.py"
    first = Bundle.around(file).reference.digest
    os.utime(file, (0, 0))
    assert Bundle.around(file).reference.digest == first
    file.write_text("b")
    assert Bundle.around(file).reference.digest != first


def test_a_large_project_is_refused_with_its_largest_files(tmp_path):
    write_tree(tmp_path, {"train.py": "", "weights.pt": ""})
    os.truncate(tmp_path / "weights.pt", 60_000_000)
    with pytest.raises(
        BundleError, match=r"limit is 50 MB.*weights.pt \(60 MB\).*trainprobeignore"
    ):
        Bundle.around(tmp_path / "train.py").check()


@pytest.mark.parametrize(
    "bundle",
    [
        *(zipped(name) for name in ("../x", "/x", "a/../../x", "a\\..\\x")),
        zipped("link", b"..", stat.S_IFLNK),
        zipped("pipe", b"", stat.S_IFIFO),
        b"not a zip file",
    ],
    ids=["parent", "absolute", "climbing", "backslash", "link", "pipe", "junk"],
)
def test_only_regular_files_inside_the_target_are_unpacked(bundle, tmp_path):
    with pytest.raises(BundleError):
        archive.unpack(bundle, tmp_path / "target")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("limit", ["BUNDLE_FILES", "UNPACKED_BYTES"])
def test_limits_are_checked_before_anything_is_written(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(BundleError, match="over 2"):
        archive.unpack(archive.pack([archive.Member(name, b"x") for name in "abc"]), tmp_path)
    assert list(tmp_path.iterdir()) == []


@given(st.integers(0, 130), st.binary(min_size=1, max_size=4))
def test_a_damaged_bundle_raises_nothing_but_a_bundle_error(position, junk):
    bundle = archive.pack([archive.Member("a.py", b"print(1)\n" * 20)])
    with contextlib.suppress(BundleError):
        files = archive.list_files(bundle[:position] + junk + bundle[position + len(junk) :])
        assert sum(files.values()) <= limits.UNPACKED_BYTES
