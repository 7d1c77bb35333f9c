import os
import random
import shutil
import time
from pathlib import Path

import pytest

from captures.snapshots import scanning, taking
from captures.snapshots.place import size_of
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import FileChange, Snapshot, SnapshotError
from captures.snapshots.restoring import restore
from captures.snapshots.taking import Taker
from tests.support.folders import contents, git, write


class Kept:
    def __init__(self, root: Path, folder: str = "work", store: str = "store") -> None:
        self.root, self.folder, self.store = root, root / folder, root / store
        self.folder.mkdir(parents=True, exist_ok=True)
        self.taker, self.snapshots = Taker(self.store, "s", self.folder), Snapshots(self.store, "s")

    def take(self) -> Snapshot:
        return Snapshot("x", time.time(), str(self.folder), self.taker.take())

    def restored(self, snapshot: Snapshot, source: Path | None = None) -> Path:
        into = self.root / f"restored-{len(list(self.root.iterdir()))}"
        self.lacking = restore(self.snapshots, snapshot, into, source)
        return into

    def left_out(self, snapshot: Snapshot) -> dict[str, str]:
        return {one.path: one.reason for one in self.snapshots.left_out(snapshot.commit)}

    def changes(self, earlier: Snapshot, later: Snapshot) -> list[FileChange]:
        return self.snapshots.changes([(earlier.commit, later.commit)])[0]


@pytest.fixture
def kept(tmp_path):
    return Kept(tmp_path)


def test_names_links_modes_and_empty_folders_come_back(kept):
    names = ["a b", "new\nline", 'q"uote', "back\\slash", ":(glob)*", "-rf", "tab\t", "é", "x/.GIT/y", "%.git", "git~1"]
    write(
        kept.folder,
        {name: name for name in names} | {"run": "", "key": b"\0\xff\r\n", "closed/in": "", ".gitignore": "z"},
    )
    (kept.folder / "empty/deeper").mkdir(parents=True)
    for name, target in {"link": "closed", "dangling": "/nowhere", ".gitmodules": "a b"}.items():
        (kept.folder / name).symlink_to(target)
    for name, mode in {"run": 0o750, "key": 0o600, "closed": 0o500}.items():
        (kept.folder / name).chmod(mode)

    assert contents(kept.restored(kept.take())) == contents(kept.folder)


def test_each_snapshot_of_random_edits_is_restored_as_it_was(kept):
    chance, taken = random.Random(1), []
    for _ in range(12):
        for _ in range(4):
            path = kept.folder.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))
            for parent in reversed(path.parents):
                if parent.is_relative_to(kept.folder) and (parent.is_symlink() or parent.is_file()):
                    parent.unlink()
            path.parent.mkdir(parents=True, exist_ok=True)
            action = chance.choice(["write", "write", "remove", "link", "folder"])
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif action != "write" or path.is_symlink():
                path.unlink(missing_ok=True)
            if action == "write":
                path.write_text(str(chance.randrange(10)))
            elif action == "link":
                path.symlink_to("elsewhere")
            elif action == "folder":
                path.mkdir()
        taken.append((kept.take(), contents(kept.folder)))

    for snapshot, expected in taken:
        assert contents(kept.restored(snapshot)) == expected


def test_changes_name_each_file_and_count_its_lines(kept):
    write(kept.folder, {"edited": "a\nb\n", "gone": "x\n", "same": "s", "hidden/later": "h"})
    first = kept.take()
    (write(kept.folder, {"edited": "a\nc\nd\n", "new\tone": b"\0", ".gitignore": "hidden\n"}) / "gone").unlink()
    git(kept.folder, "init")
    second = kept.take()

    assert kept.changes(first, second) == [
        FileChange(".gitignore", "added", 1, 0),
        FileChange("edited", "changed", 2, 1),
        FileChange("gone", "removed", 0, 1),
        FileChange("new\tone", "added", None, None),
    ]
    assert kept.changes(second, second) == []
    assert "hidden/later" not in [change.path for change in kept.changes(second, first)]
    patch = kept.snapshots.patch(first.commit, second.commit)
    assert "--- a/edited\n+++ b/edited\n@@ -1,2 +1,3 @@\n a\n-b\n+c\n+d\n" in patch
    assert "HEAD" not in patch


def test_the_users_settings_hooks_and_variables_have_no_effect(kept, tmp_path, monkeypatch):
    mark, home = tmp_path / "ran", tmp_path / "home"
    config = f'[core]\nautocrlf=true\nfsmonitor=touch {mark}\n[filter "up"]\nclean=touch {mark}\nsmudge=touch {mark}\n'
    write(home, {".gitconfig": config, ".config/git/ignore": "*.txt\n"})
    write(
        kept.folder,
        {".gitattributes": "* text eol=lf filter=up ident\n", "a.txt": b"$Id: x $\r\n", ".gitignore": "z", "z": ""},
    )
    git(kept.folder, "init")
    with (kept.folder / ".git/config").open("a") as own:
        own.write(config)
    for name, value in {
        "HOME": home,
        "GIT_DIR": kept.folder / ".git",
        "GIT_CONFIG_GLOBAL": home / ".gitconfig",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(kept.folder / ".git/objects"))
    before = contents(kept.folder)

    assert contents(kept.restored(kept.take(), kept.folder)) == before == contents(kept.folder)
    assert not mark.exists()


def test_repositories_come_back_without_their_later_commits(tmp_path):
    folder = write(tmp_path / "work", {"a": "1", "inner/b": "1"})
    for repository in (folder / "inner", folder):
        git(repository, "init")
        git(repository, "add", ".")
        git(repository, "commit", "-m", "first")
    kept = Kept(tmp_path)
    write(folder, {"inner/b": "edited"})
    snapshot = kept.take()
    for repository in (folder / "inner", folder):
        git(repository, "commit", "-am", "later")
        git(repository, "gc", "--quiet")

    restored = kept.restored(snapshot, folder)

    assert git(restored, "log", "--all", "--format=%s") == git(restored / "inner", "log", "--format=%s") == "first\n"
    assert git(restored / "inner", "status", "--short") == " M b\n"
    assert kept.lacking == []


def test_a_repository_that_the_agent_made_needs_no_other_folder(kept):
    kept.take()
    git(write(kept.folder, {"a": "1"}), "init")
    git(kept.folder, "add", ".")
    git(kept.folder, "commit", "-m", "own")

    assert git(kept.restored(kept.take()), "show", "HEAD:a") == "1"


def test_what_is_left_out_is_named_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_FILE_BYTES", 1000)
    kept = Kept(tmp_path, store="work/captures")
    write(
        kept.folder,
        {".gitignore": "*.log\nbuild/\n", "a.log": "", "build/x": "", "build/tracked": "", "big": "x" * 1001},
    )
    git(kept.folder, "init", "--template=")
    git(kept.folder, "add", "--force", "build/tracked")
    os.mkfifo(kept.folder / "pipe")

    assert kept.left_out(kept.take()) == {
        "a.log": "ignored",
        "build/x": "ignored",
        "big": "very large",
        "captures": "the store",
        "pipe": "not a regular file",
    }


@pytest.mark.parametrize(("rules", "left_out"), [("*.log\n", {"a.log": "ignored"}), ("*\n", {})])
def test_the_rules_of_an_outer_repository_hold_unless_they_ignore_the_folder(tmp_path, rules, left_out):
    git(write(tmp_path / "outer", {".gitignore": rules, "work/a.log": "", "work/b": ""}), "init")
    kept = Kept(tmp_path, "outer/work")

    assert kept.left_out(kept.take()) == left_out


def test_the_settings_in_a_home_folder_are_left_out(kept, monkeypatch):
    monkeypatch.setenv("HOME", str(write(kept.folder, {".ssh/id": "", "notes/.kept": ""})))

    assert list(contents(kept.restored(kept.take(), kept.folder))) == ["notes", "notes/.kept"]


def test_a_file_that_vanishes_or_cannot_be_read_spoils_no_other(kept, monkeypatch):
    write(kept.folder, {"gone": "1", "swapped": "1", "stays": "1"})
    kept.take()
    write(kept.folder, {"gone": "22", "swapped": "22"})
    scan = scanning.Scanner.scan

    def then_change(scanner):
        listing = scan(scanner)
        for name in ("gone", "swapped"):
            (kept.folder / name).unlink()
        (kept.folder / "swapped").symlink_to("stays")
        return listing

    monkeypatch.setattr(scanning.Scanner, "scan", then_change)
    snapshot = kept.take()

    assert list(contents(kept.restored(snapshot))) == ["stays"]
    assert kept.left_out(snapshot) == {"swapped": "unreadable"}


def test_ignored_files_are_borrowed_unless_they_were_written_later(kept):
    write(kept.folder, {".gitignore": "venv\nout\n*.db\n", "venv/bin/tool": "t", "out/old": "o", "a.db": "before"})
    snapshot = kept.take()
    later = snapshot.at + 5
    write(kept.folder, {"out/answer": "42", "a.db": "after", "b.db": "", "venv/new.pyc": ""})
    for name in ("out/answer", "a.db", "venv/new.pyc"):
        os.utime(kept.folder / name, (later, later))

    restored = kept.restored(snapshot, kept.folder)

    assert set(contents(restored)) == {".gitignore", "venv", "venv/bin", "venv/bin/tool", "out", "out/old"}
    assert kept.lacking == ["a.db", "out"]


def test_a_snapshot_adds_only_what_changed(kept):
    chance = random.Random(2)
    write(kept.folder, {f"{n % 10}/{n}": chance.randbytes(5000) for n in range(200)})
    kept.take()
    before = size_of(kept.snapshots.git.directory)
    write(kept.folder, {"3/3": chance.randbytes(5000)})
    kept.take()

    assert 5000 < size_of(kept.snapshots.git.directory) - before < 8000


def test_each_failure_names_its_cause_and_the_next_snapshot_works(kept, monkeypatch):
    write(kept.folder, {"a": "1", "b": "2"})
    for change, cause in [
        (lambda patch: patch.setenv("PATH", "/nowhere"), "install the package `git`"),
        (lambda patch: patch.setattr(scanning, "MAX_PATHS", 1), "too large for snapshots"),
        (lambda patch: patch.setattr(taking, "RESERVED_BYTES", 1 << 60), "nearly full"),
    ]:
        with monkeypatch.context() as patch:
            change(patch)
            with pytest.raises(SnapshotError, match=cause):
                kept.take()

    assert contents(kept.restored(kept.take())) == contents(kept.folder)
