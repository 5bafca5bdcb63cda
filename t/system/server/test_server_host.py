"""What hosts have in their exports: overlayfs, bind mounts, other disks and append-only files."""
import errno
import os
import random
import signal
import stat

import pytest

import wire
from host_files import (add_disk, add_disk_without_birth_times, add_overlay, bind_read_only,
                        make_append_only, unmounts)
from processes import hand_over, preloading, program, run, tool, wait_for
from talk import APPEND, BOTH, MODE, ROOT, TRUNCATE, WRITE, Talk, errno_of
from trouble import MIB, READ_LOCK, WRITE_LOCK, await_log, descriptors, is_unlocked, send_all

BTIME, GEN = 0x800, 0x1000
OVERFLOW = 0x20

pytestmark = pytest.mark.usefixtures("root")


@pytest.mark.parametrize("place", ["", "inside"], ids=["the export", "a submount"])
def test_a_copy_up_keeps_a_files_identity(serve, scratch, export, cleanup, place):
    top = add_overlay(cleanup, scratch, export / place, ["d/f"])
    path = str((top / "d/f").relative_to(export))
    with Talk(serve()) as client:
        fid = client.find(path)
        before = client.getattr(fid)
        client.setattr(fid, MODE, 0o600)
        after = client.stat(path)
    assert (after.qid, after.gen, after.mode & 0o777) == (before.qid, before.gen, 0o600)
    assert not (before.valid | after.valid) & BTIME


def test_a_fid_without_its_descriptor_lives_through_a_copy_up(serve, scratch, export, cleanup):
    """With few descriptors the server finds files again by name, and must recognise them."""
    names = [f"d/{number}" for number in range(200)]
    add_overlay(cleanup, scratch, export, names)
    with Talk(serve(prefix=["prlimit", "--nofile=128"])) as client:
        fids = [client.find(name) for name in names]
        for name in names:
            (export / name).write_text("newer")
        assert [client.getattr(fid).size for fid in fids] == [5] * len(names)


def test_a_mapped_special_file_is_found_again(serve):
    """On the host it is a regular file."""
    with Talk(serve("--map-owners", prefix=["prlimit", "--nofile=128"])) as client:
        for number in range(200):
            client.mknod(ROOT, str(number), stat.S_IFIFO | 0o644, 0, 0, wire.NONUNAME)
        fids = [client.find(str(number)) for number in range(200)]
        assert {client.getattr(fid).mode for fid in fids} == {stat.S_IFIFO | 0o644}


@pytest.fixture
def twins(export, cleanup):
    """One directory as "rw" and, read-only, as "ro"."""
    (export / "rw").mkdir()
    (export / "rw/f").touch()
    hand_over(export)
    bind_read_only(cleanup, export / "rw", export / "ro")


def test_bind_mounts_are_told_apart_by_gen_also_after_a_restart(twins, serve):
    server, seen = serve(), []
    for _ in range(2):
        with Talk(server, wire.DIALECT_2) as client:
            writable, fixed = client.stat("rw/f"), client.stat("ro/f")
            (listed,) = (entry for entry in client.entries(client.open("ro"), plus=True)
                         if entry.name == "f")
            assert errno_of(client.open, "ro/f", WRITE) == errno.EROFS
            client.open("rw/f", WRITE)
        assert writable.valid & fixed.valid & GEN and writable.qid == fixed.qid
        assert writable.gen == 0 != fixed.gen == listed.gen
        seen.append(fixed.gen)
        server.kill()
        server.start()
    assert seen[0] == seen[1]


def test_clients_of_dialect_1_get_no_gen(twins, serve):
    with Talk(serve(), wire.DIALECT) as client:
        assert not client.stat("ro/f").valid & GEN


def test_a_listing_does_not_give_a_bind_mount_the_gen_of_its_directory(twins, serve):
    with Talk(serve(), wire.DIALECT_2) as client:
        entries = client.entries(client.open(""), plus=True)
    assert [entry.name for entry in entries if entry.valid] == ["rw"]


def test_a_watch_is_not_taken_over_through_another_bind_mount(twins, serve, export):
    with Talk(serve(), wire.DIALECT_2) as client:
        assert client.watch(client.find("rw"), 1).vouched
        assert not client.watch(client.find("ro"), 2).vouched
        os.mknod(export / "rw/new")
        (change,) = wire.records(wire.CHANGE, client.changes(4072).data)
    assert (change.cookie, change.name) == (1, "new")


def test_inode_numbers_of_other_disks_differ_and_fit_a_double(serve, export, cleanup):
    paths = [f"{disk}/{number}" for disk in "abc" for number in range(20)]
    (export / "a").mkdir()
    for disk in "bc":
        add_disk(cleanup, export / disk)
    for path in paths:
        (export / path).touch()
    with Talk(serve()) as client:
        numbers = [client.stat(path).qid[2] for path in paths]
        listed = {entry.name: entry.qid[2] for entry in client.entries(client.open("b"))}
    assert len(set(numbers)) == len(paths) and max(numbers) < 1 << 53
    assert numbers[:20] == [(export / path).stat().st_ino for path in paths[:20]]
    assert numbers[20:40] == [listed[str(number)] for number in range(20)]


@pytest.mark.parametrize("name", ["disk", "a b\\c"])
def test_clients_hear_of_mounts_and_unmounts_in_the_export(serve, scratch, cleanup, name):
    export = scratch / f"export of {name}"
    (export / name).mkdir(parents=True)
    with Talk(serve(exports=[export]), wire.DIALECT) as client:
        assert client.watch(ROOT, 1).vouched
        add_disk(cleanup, export / name)
        (mounted,) = wire.records(wire.CHANGE, client.changes(4072).data)
        client.send("Tchanges", 1, 4072)
        assert unmounts(export / name)
        (unmounted,) = wire.records(wire.CHANGE, client.receive().data)
    assert [(change.cookie, change.what) for change in (mounted, unmounted)] == [(0, OVERFLOW)] * 2


def test_mounts_elsewhere_cost_clients_nothing(serve, scratch, export, cleanup):
    with Talk(serve(), wire.DIALECT) as client:
        assert client.watch(ROOT, 1).vouched
        send_all(client, [("Tchanges", 4072)])
        add_disk(cleanup, scratch / "export-2")
        os.mknod(export / "f")
        assert [change.name for change in wire.records(wire.CHANGE, client.receive().data)] == ["f"]


def test_only_open_files_keep_a_disk_busy(serve, export, cleanup):
    for name in "idle", "busy":
        (add_disk(cleanup, export / name) / "f").write_text(name)
    with Talk(serve(), wire.DIALECT) as client:
        opened, idle = client.open("busy/f"), client.find("idle/f")
        assert client.watch(client.find("idle"), 1).vouched
        wait_for(lambda: unmounts(export / "idle"), "the disk to be let go")
        assert errno_of(client.getattr, idle) == errno.ESTALE
        assert client.read(opened, 0, 9).data == b"busy" and not unmounts(export / "busy")


def test_an_idle_fid_is_found_again_where_only_its_user_may_look(serve, export, cleanup):
    """Without these capabilities the server is refused as it is by NFS with root_squash."""
    private = add_disk(cleanup, export / "disk") / "private"
    private.mkdir(0o700)
    (private / "f").write_text("mine")
    hand_over(private)
    server = serve(prefix=["setpriv", "--bounding-set=-dac_override,-dac_read_search"])
    with Talk(server) as client:
        before, fid = descriptors(server), client.find("disk/private/f")
        wait_for(lambda: descriptors(server) <= before, "the idle descriptors to be closed")
        assert client.getattr(fid).size == 4


def test_an_idle_fid_does_not_open_a_fifo_that_got_its_name_and_number(serve, scratch, export,
                                                                       cleanup):
    """Nor a device. On overlayfs too, no birth time tells the two files apart."""
    file = add_disk_without_birth_times(cleanup, scratch, export / "disk") / "f"
    file.touch()
    inode, server = file.stat().st_ino, serve()
    with Talk(server) as client:
        before, fid = descriptors(server), client.find("disk/f")
        wait_for(lambda: descriptors(server) <= before, "the idle descriptors to be closed")
        file.unlink()
        os.mkfifo(file)
        hand_over(file)
        assert file.stat().st_ino == inode
        assert errno_of(client.lopen, fid, BOTH) == errno.ESTALE


@pytest.mark.unsanitized
def test_a_read_does_not_take_a_false_0_for_the_end(serve, scratch, export):
    data = random.Random(1).randbytes(MIB + 5)
    (export / "f").write_bytes(data)
    server = serve(env=preloading(scratch, "t/support/false_end.so"))
    with Talk(server) as client:
        fid = client.open("f")
        pieces = [client.read(fid, offset, MIB).data for offset in (0, MIB, len(data))]
    assert [len(piece) for piece in pieces] == [MIB, 5, 0] and b"".join(pieces) == data
    assert "preadv2 gave a false end" in server.log()


@pytest.fixture
def journal(export, cleanup):
    (export / "journal").write_text("one ")
    hand_over(export)
    make_append_only(cleanup, export / "journal")
    return export / "journal"


@pytest.mark.parametrize("how", ["open", "create"])
@pytest.mark.parametrize("version, access", [(wire.PLAIN, WRITE), (wire.DIALECT_2, WRITE),
                                             (wire.DIALECT_2, BOTH)])
def test_an_append_only_file_takes_appends_and_nothing_else(journal, serve, version, access, how):
    with Talk(serve(), version) as client:
        open_file = getattr(client, how)
        for flags in access, access | APPEND | TRUNCATE:
            assert errno_of(open_file, "journal", flags) == errno.EPERM
        client.write(open_file("journal", access | APPEND), 0, b"two")
    assert journal.read_text() == "one two"


def test_a_plain_client_cannot_write_pages_back_to_an_append_only_file(journal, serve):
    with Talk(serve()) as client:
        assert errno_of(client.open, "journal", BOTH | APPEND) == errno.EPERM


@pytest.mark.parametrize("access, kinds", [(WRITE, [WRITE_LOCK]), (BOTH, [READ_LOCK, WRITE_LOCK])])
def test_an_append_only_file_can_be_locked(journal, serve, access, kinds):
    with Talk(serve(), wire.DIALECT_2) as client:
        fid = client.open("journal", access | APPEND)
        for kind in kinds:
            assert client.lock(fid, kind, 0, 0, 0, 1).status == 0
        run(tool("chattr"), "-a", journal)
        assert not is_unlocked(journal)


NESTED = "[export outer]\npath = {0}\n[export inner]\npath = {0}/inner\nread-only = {1}\n"


def test_a_read_only_export_inside_a_writable_one_is_warned_of(serve, scratch, export, cleanup):
    def check():
        return run(program("ninepind"), "--check", "--config", config).stderr

    (export / "inner").mkdir()
    warning = f"warning: {export}/inner is read-only, but clients of {export} can write to it"
    config = scratch / "ninepind.conf"
    config.write_text(NESTED.format(export, "no"))
    server = serve("--config", config, exports=[])
    assert "warning" not in server.log()
    config.write_text(NESTED.format(export, "yes"))
    server.process.send_signal(signal.SIGHUP)
    await_log(server, warning)
    assert warning in check()
    # What the warning advises ends it, and protects the directory.
    bind_read_only(cleanup, export / "inner", export / "inner")
    assert "warning" not in check()
    with Talk(server, aname="outer") as client:
        assert errno_of(client.create, "inner/f") == errno.EROFS


def test_an_export_whose_name_only_starts_alike_is_not_inside(scratch, export):
    (scratch / "export-2").mkdir()
    config = scratch / "ninepind.conf"
    config.write_text(NESTED.replace("/inner", "-2").format(export, "yes"))
    assert run(program("ninepind"), "--check", "--config", config).stderr == (
        "ninepind: the settings are valid\n")
