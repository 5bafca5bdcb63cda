"""The host's mounts and file flags, as programs on a ninepin-mount meet them."""
import errno
import fcntl
import os
import shutil

import pytest

import wire
from host_files import add_disk, add_overlay, bind_read_only, make_append_only, unmounts
from mounted import fails_with, opened
from processes import hand_over, run, tool, wait_for
from talk import BOTH, READ, ROOT, Talk, errno_of
from trouble import ONE_CPU

pytestmark = pytest.mark.usefixtures("root")


@pytest.mark.parametrize("place", ["", "inside"], ids=["the export", "a submount"])
def test_first_changes_on_overlayfs(serve, mount, scratch, export, cleanup, place):
    """Each file and directory is known to the mount before its copy-up."""
    names = ["replaced", "appended", "chmod", "open", "by-host", "cwd/f"]
    host = add_overlay(cleanup, scratch, export / place, names)
    top = mount(serve()).path / place
    inodes = {name: (top / name).stat().st_ino for name in [*names, "cwd"]}
    run("sh", "-ec", "printf new >replaced; printf er >>appended; chmod 600 chmod\n"
        "cd cwd; printf made >g; cat f g >h", cwd=top)
    with opened(top / "open", os.O_RDONLY) as fd, opened(top / "by-host", os.O_RDONLY) as other:
        (top / "open").write_text("new")
        (host / "by-host").write_text("newer")
        assert os.pread(fd, 9, 0) == b"new"
        assert (top / "by-host").read_text() == "newer" and os.fstat(other).st_size == 5
    for side in top, host:
        assert [(side / name).read_text() for name in ("replaced", "appended", "cwd/h")] == [
            "new", "older", "oldmade"]
        assert (side / "chmod").stat().st_mode & 0o777 == 0o600
    assert {name: (top / name).stat().st_ino for name in inodes} == inodes


@pytest.mark.parametrize("order", [("rw", "ro"), ("ro", "rw")], ids="-".join)
def test_a_read_only_bind_mount_stays_read_only(serve, mount, export, cleanup, order):
    (export / "rw").mkdir()
    (export / "rw/f").write_text("old")
    hand_over(export)
    bind_read_only(cleanup, export / "rw", export / "ro")
    top = mount(serve()).path
    for name in order:
        assert os.listdir(top / name) == ["f"] and (top / name / "f").read_text() == "old"
    for name in "f", "new":
        with fails_with(errno.EROFS):
            (top / "ro" / name).write_text("refused")
        (top / "rw" / name).write_text("written")
        # The two are different directories to the kernel, which may have a negative dentry.
        wait_for((top / "ro" / name).exists, "the name to show through the other bind mount")
        assert (top / "ro" / name).read_text() == (export / "rw" / name).read_text() == "written"


def test_inode_numbers_on_other_disks_differ_as_doubles(serve, mount, export, cleanup):
    for disk in "ab":
        add_disk(cleanup, export / disk)
        for number in range(20):
            (export / disk / str(number)).touch()
    top = mount(serve()).path
    assert len({float(path.stat().st_ino) for path in [top, *top.rglob("*")]}) == 43


def test_mounts_and_unmounts_are_seen(serve, mount, export, cleanup):
    """Without an invalidation, the mount would trust what it knows for longer than these wait."""
    (export / "disk").mkdir()
    (export / "disk/beneath").touch()
    hand_over(export)
    disk = mount(serve()).path / "disk"
    assert os.listdir(disk) == ["beneath"] and not (disk / "inside").exists()
    (add_disk(cleanup, export / "disk") / "inside").write_text("seen")
    wait_for((disk / "inside").exists, "the new mount")
    assert os.listdir(disk) == ["inside"] and (disk / "inside").read_text() == "seen"
    (disk / "new").write_text("landed")
    assert (export / "disk/new").read_text() == "landed"
    run("umount", "--lazy", export / "disk")
    assert os.listdir(export / "disk") == ["beneath"]
    wait_for(lambda: os.path.exists(disk / "beneath"), "the unmounting")
    assert os.listdir(disk) == ["beneath"]


def test_a_disk_that_is_no_longer_used_can_be_unmounted(serve, mount, export, cleanup):
    (export / "disk").mkdir()
    (export / "disk/beneath").touch()
    host = add_disk(cleanup, export / "disk")
    (host / "d").mkdir()
    (host / "d/f").write_text("read once")
    disk = mount(serve()).path / "disk"
    assert os.listdir(disk / "d") == ["f"] and (disk / "d/f").read_text() == "read once"
    (disk / "written").write_text("once")
    wait_for(lambda: unmounts(host), "the disk to be let go")
    wait_for(lambda: os.path.exists(disk / "beneath"), "the unmounting")
    assert os.listdir(disk) == ["beneath"]


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR], ids=["write", "both"])
def test_an_append_only_file(serve, mount, export, cleanup, access):
    (export / "journal").write_text("one ")
    hand_over(export)
    make_append_only(cleanup, export / "journal")
    journal = mount(serve()).path / "journal"
    with opened(journal, access | os.O_CREAT | os.O_APPEND) as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.write(fd, b"two")
    with fails_with(errno.EPERM):
        os.open(journal, access)
    assert journal.read_text() == (export / "journal").read_text() == "one two"


def test_the_host_can_run_a_program_that_has_a_read_lock(serve, mount, export):
    shutil.copy(tool("echo"), export / "echo")
    hand_over(export)
    with opened(mount(serve()).path / "echo", os.O_RDONLY) as fd:
        fcntl.lockf(fd, fcntl.LOCK_SH)
        assert run(export / "echo", "ran").stdout == "ran\n"


def test_an_old_fid_never_reaches_a_later_temporary_file(serve, scratch, export, cleanup):
    """On overlayfs birth times cannot tell a file from an earlier one with its inode number."""
    names = [f"f{number}" for number in range(40)]
    add_overlay(cleanup, scratch, export / "overlay", names)
    server = serve(prefix=[*ONE_CPU, "prlimit", "--nofile=64"])
    with Talk(server, wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES)
        first = client.find("overlay")
        client.tmpfile(first, BOTH, 0o644, wire.NONUNAME)
        clone = client.find("", first)
        client.clunk(first)
        for name in names:  # these take the clone's descriptor
            client.find(f"overlay/{name}")
        client.tmpfile(client.find("overlay"), BOTH, 0o644, wire.NONUNAME)
        assert errno_of(client.lopen, clone, READ) == errno.ESTALE
