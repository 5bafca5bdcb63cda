"""The features that Tresume agrees on, as ninepin-protocol(7) specifies them."""
import errno
import os
import stat
import struct

import pytest

import wire
from processes import hand_over, run
from talk import BOTH, ROOT, Talk, errno_of
from trouble import Faulty, await_log, chain_of, descriptors, send_all

V9FS_MAGIC = 0x01021997
# The owner and the group may do everything, and others may read and search.
DEFAULT_ACL = struct.pack("<I" + "HHi" * 3, 2, 1, 7, -1, 4, 7, -1, 0x20, 5, -1)
ALICE = 4001


@pytest.fixture
def join(cleanup):
    def start(server, features=wire.FEATURES, **options):
        client = cleanup.enter_context(Talk(server, wire.DIALECT_2, **options))
        assert client.resume(ROOT, features).features == features
        return client
    return start


def usable_features(client):
    fid, usable = client.open(""), 0
    for feature, request in [(wire.ACCESS, ("Taccess", fid, os.R_OK)),
                             (wire.FFLUSH, ("Tfflush", fid)), (wire.BARRIER, ("Tbarrier",)),
                             (wire.SYNCFS, ("Tsyncfs", fid))]:
        send_all(client, [request])
        error = getattr(client.receive(), "ecode", 0)
        assert error in (0, errno.EOPNOTSUPP)
        assert getattr(client.run_chain(request)[0], "ecode", 0) == error
        usable |= 0 if error else feature
    return usable


def test_only_the_features_that_were_agreed_on_can_be_used(serve, join):
    server = serve()
    for features in (0, wire.ACCESS, wire.FFLUSH, wire.BARRIER, wire.SYNCFS,
                     wire.ACCESS | wire.BARRIER):
        assert usable_features(join(server, features)) == features
    for version in wire.DIALECT, wire.DIALECT_2:
        with Talk(server, version) as client:
            assert usable_features(client) == 0


def test_a_second_version_takes_the_features_away(serve, join):
    client = join(serve())
    client.version(8192, wire.DIALECT)
    client.attach(ROOT, wire.NOFID, "", "", os.geteuid())
    assert usable_features(client) == 0


def allowed(client, name):
    fid = client.find(name)
    replies = [client.run_chain(("Taccess", fid, mode))[0] for mode in (os.R_OK, os.W_OK, os.X_OK)]
    assert {getattr(reply, "ecode", 0) for reply in replies} <= {0, errno.EACCES}
    return "".join(letter if reply.kind == "Raccess" else "-"
                   for letter, reply in zip("rwx", replies))


@pytest.mark.parametrize("uid, squash_root, expected", [
    (0, True, ["---", "r--", "r-x"]),
    (ALICE, True, ["---", "rw-", "r-x"]),
    (0, False, ["rw-", "rw-", "rwx"]),
], ids=["squashed root", "user", "root"])
def test_access_is_judged_for_the_user_that_the_server_acts_as(root, serve, join, export, uid,
                                                               squash_root, expected):
    files = {"private": (0, 0o600), "hers": (ALICE, 0o644), "program": (0, 0o755)}
    for name, (owner, mode) in files.items():
        (export / name).touch()
        (export / name).chmod(mode)
        os.chown(export / name, owner, 0)
    client = join(serve(squash_root=squash_root), uid=uid)
    assert [allowed(client, name) for name in files] == expected
    client.access(client.find("private"), os.F_OK)
    assert errno_of(client.access, ROOT, 8) == errno.EINVAL


def test_a_read_only_export_does_not_deny_writing_to_a_fifo(serve, join, export):
    """As on a read-only disk: the client's kernel opens special files by itself."""
    os.mkfifo(export / "fifo")
    hand_over(export)
    client = join(serve("--read-only"))
    assert allowed(client, "fifo") == "rw-"
    assert errno_of(client.access, ROOT, os.W_OK) == errno.EROFS


def test_fflush_reports_what_close_would_and_keeps_the_file(serve, join, scratch, export, cleanup):
    disk = cleanup.enter_context(Faulty(scratch, export))
    server = serve()
    client = join(server)
    fid = client.create("precious")
    client.write(fid, 0, b"one")
    before = descriptors(server)
    client.fflush(fid)
    disk.fail("flush", errno.EDQUOT)
    assert errno_of(client.fflush, fid) == errno.EDQUOT
    # NFS reports an error once, so the last close may have nothing left to log.
    disk.mend("flush")
    client.write(fid, 3, b"two")
    assert descriptors(server) <= before
    client.clunk(fid)
    assert (disk.store / "precious").read_text() == "onetwo"
    assert f"precious failed, so writes may be lost: {os.strerror(errno.EDQUOT)}" in server.log()
    assert errno_of(client.fflush, ROOT) == errno.EBADF


@pytest.mark.parametrize("ending", ["clunk", "disconnect"])
def test_a_failed_close_is_logged(serve, scratch, export, cleanup, ending):
    disk = cleanup.enter_context(Faulty(scratch, export))
    server = serve()
    with Talk(server) as client:
        fid = client.create("f")
        name = "f" if ending == "clunk" else f"inode {(export / 'f').stat().st_ino}"
        disk.fail("flush", errno.ENOSPC)
        if ending == "clunk":
            assert errno_of(client.clunk, fid) == errno.ENOSPC
    await_log(server, f"closing {name} failed, so writes may be lost: {os.strerror(errno.ENOSPC)}")


def test_fflush_keeps_the_locks(serve, join, export):
    server = serve()
    client, other = join(server), join(server)
    fid = client.create("f")
    client.lock(fid, 1, 0, 0, 0, 1)
    client.lock(fid, 1, 0x100)
    client.fflush(fid)
    rival = other.open("f", BOTH)
    assert [other.lock(rival, 1, flags, 0, 0, 1).status for flags in (0, 0x100)] == [1, 1]


def test_statfs_has_the_hosts_type_only_with_fflush(serve, join, export):
    server = serve()
    host_type = int(run("stat", "--file-system", "--format=%t", export).stdout, 16)
    assert join(server, wire.FFLUSH).statfs(ROOT).type == host_type
    assert join(server, wire.FEATURES & ~wire.FFLUSH).statfs(ROOT).type == V9FS_MAGIC


@pytest.mark.parametrize("barrier", [("Tbarrier",), chain_of(("Tbarrier",))],
                         ids=["alone", "chained"])
def test_a_barrier_follows_every_earlier_change(serve, join, export, barrier):
    """The changes need many replies of the smallest size."""
    client = join(serve())
    assert client.watch(ROOT, 1).vouched
    names = {f"file-{number}" for number in range(200)}
    for name in names:
        os.mknod(export / name)
    send_all(client, [barrier, ("Tchanges", 4072)])
    heard = set()
    while (reply := client.receive()).kind == "Rchanges":
        heard |= {change.name for change in wire.records(wire.CHANGE, reply.data)}
        client.send("Tchanges", 2, 4072)
    assert heard == names
    assert (wire.steps(reply.data)[0] if reply.kind == "Rchain" else reply).kind == "Rbarrier"


def test_a_barrier_does_not_wait_when_there_is_nothing_to_report(serve, join, export):
    (export / "d").mkdir()
    client = join(serve())
    client.barrier()
    fid = client.find("d")
    assert client.watch(fid, 1).vouched
    client.barrier()
    # The events of a watch that has ended are dropped, so no Rchanges comes of them.
    os.mknod(export / "d/f")
    client.clunk(fid)
    send_all(client, [("Tbarrier",), ("Tchanges", 4072)])
    assert client.receive().kind == "Rbarrier"


def test_a_waiting_barrier_can_be_flushed(serve, join, export):
    client = join(serve())
    client.watch(ROOT, 1)
    os.mknod(export / "f")
    send_all(client, [("Tbarrier",), ("Tflush", 1)])
    assert client.receive().kind == "Rflush"
    assert [change.name for change in wire.records(wire.CHANGE, client.changes(4072).data)] == ["f"]
    client.barrier()


def make_each_kind(client, directory, umask):
    """Returns the permissions of a new file, directory and FIFO."""
    fid = client.find(directory)
    client.create(f"{directory}/file", BOTH, umask << 16 | 0o666)
    client.mkdir(fid, "directory", umask << 16 | 0o777, wire.NONUNAME)
    client.mknod(fid, "fifo", umask << 16 | stat.S_IFIFO | 0o666, 0, 0, wire.NONUNAME)
    return [stat.S_IMODE(client.stat(f"{directory}/{name}").mode)
            for name in ("file", "directory", "fifo")]


def test_a_default_acl_beats_the_umask(serve, join, export):
    for name in "plain", "shared", "unasked":
        (export / name).mkdir()
    os.setxattr(export / "shared", "system.posix_acl_default", DEFAULT_ACL)
    hand_over(export)
    server = serve()
    assert make_each_kind(join(server), "plain", 0o027) == [0o640, 0o750, 0o640]
    assert make_each_kind(join(server), "shared", 0o027) == [0o664, 0o775, 0o664]
    assert make_each_kind(join(server, 0), "unasked", 0o027) == [0o666, 0o777, 0o666]


def test_mapped_owners_get_the_umask(serve, join):
    client = join(serve("--map-owners"))
    client.mkdir(ROOT, "d", 0o755, wire.NONUNAME)
    assert make_each_kind(client, "d", 0o027) == [0o640, 0o750, 0o640]


@pytest.mark.parametrize("flags", [(), ("--map-owners",)])
def test_a_temporary_file_has_no_name_until_it_is_linked(flags, serve, export, join):
    (export / "d").mkdir()
    hand_over(export)
    client = join(serve(*flags))
    fids = [client.find("d") for _ in range(3)]
    for fid, open_flags in zip(fids, (BOTH, BOTH, BOTH | os.O_EXCL)):
        client.tmpfile(fid, open_flags, 0o666 | 0o027 << 16, wire.NONUNAME)
        client.write(fid, 0, b"text")
        found = client.getattr(fid)
        assert (found.mode, found.nlink, found.size) == (0o100640, 0, 4)
    assert errno_of(client.remove, fids[0]) and not os.listdir(export / "d")
    assert errno_of(client.link, ROOT, fids[2], "never") == errno.ENOENT
    client.link(ROOT, fids[1], "named")
    assert (export / "named").read_text() == "text" and client.stat("named").mode == 0o100640


def test_a_temporary_file_needs_the_feature_and_a_writable_export(serve, join):
    for client, error in [(join(serve(), wire.ACCESS), errno.EOPNOTSUPP),
                          (join(serve("--read-only")), errno.EROFS)]:
        assert errno_of(client.tmpfile, client.find(), BOTH, 0o600, wire.NONUNAME) == error
