"""Each 9P2000.L request, checked against what the host then shows."""
import errno
import os
import random
import resource
import stat
import struct

import pytest

import wire
from processes import connect, hand_over, run, tool
from talk import (APPEND, ATIME, ATIME_SET, BOTH, CTIME, EXCLUSIVE, MODE, MTIME, MTIME_SET, READ,
                  ROOT, SIZE, TRUNCATE, WRITE, Talk, errno_of)


@pytest.fixture
def client(serve, cleanup):
    return cleanup.enter_context(Talk(serve()))


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


@pytest.mark.parametrize("offer, msize, answer, agreed", [
    (wire.PLAIN, 8192, wire.PLAIN, 8192),
    (wire.PLAIN, 1 << 30, wire.PLAIN, (1 << 20) + 24),
    (wire.DIALECT, 65536, wire.DIALECT, 65536),
    (wire.DIALECT_2, 65536, wire.DIALECT_2, 65536),
    ("9P2000.L.ninepin.7", 65536, wire.DIALECT_2, 65536),
    ("9P2000.L.ninepin.10", 65536, wire.DIALECT_2, 65536),
    ("9P2000.L.Google.7", 65536, wire.PLAIN, 65536),
    ("9P2000.u", 65536, "unknown", 65536),
])
def test_version(serve, offer, msize, answer, agreed):
    with wire.Client(connect(serve().address), offer, msize) as client:
        assert (client.agreed.version, client.agreed.msize) == (answer, agreed)


def test_stock_clients_get_no_dialect(client):
    assert errno_of(client.session, 0) == errno.EOPNOTSUPP
    assert errno_of(client.run_chain, ("Tgetattr", ROOT)) == errno.EOPNOTSUPP
    assert client.getattr(ROOT).valid < 1 << 14


def test_a_second_version_frees_every_fid(client):
    client.version(8192, wire.PLAIN)
    assert errno_of(client.getattr, ROOT) == errno.EBADF


@pytest.mark.parametrize("payload", ["auto", "inline", "separate"])
@pytest.mark.parametrize("listen", ["unix", "tcp"])
def test_data_of_every_size(serve, export, payload, listen):
    data = random.Random(1).randbytes(1 << 20)
    with Talk(serve("--payload", payload, listen=listen)) as client:
        fid = client.create("f")
        for size in 0, 1, 2047, 2048, 4096, 32768, 262144, 262657, (1 << 20) - 1, 1 << 20:
            assert client.write(fid, 3, data[:size]).count == size
            assert (export / "f").read_bytes()[3:] == data[:size]
            assert client.read(fid, 3, 1 << 20).data == data[:size]


@pytest.mark.parametrize("payload", ["auto", "inline", "separate"])
def test_diods_clients(serve, export, payload):
    (export / "d").mkdir()
    (export / "d/text").write_text("".join(f"{line}\n" for line in range(100000)))
    where = ["-s", serve("--payload", payload, listen="tcp").address, "-a", export]
    assert run(tool("diodcat"), *where, "d/text").stdout == (export / "d/text").read_text()
    assert run(tool("diodls"), *where, "d").stdout == "text\n"


def test_many_requests_in_flight(client, export):
    fid = client.create("f")
    client.socket.sendall(b"".join(wire.encode("Twrite", n, fid, 2 * n, struct.pack("<H", n))
                                   for n in range(3000)))
    replies = [client.receive() for _ in range(3000)]
    assert sorted((r.tag, r.count) for r in replies) == [(n, 2) for n in range(3000)]
    assert (export / "f").read_bytes() == struct.pack("<3000H", *range(3000))


def test_data_that_is_not_cached(client, export):
    data = random.Random(2).randbytes(1 << 20)
    with open(export / "f", "wb") as file:
        file.write(data)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 1 << 19, 0, os.POSIX_FADV_DONTNEED)
    assert client.read(client.open("f"), 0, 1 << 20).data == data


def test_offsets_above_4_gib(client, export):
    fid = client.create("f")
    client.write(fid, 5 << 30, b"far")
    assert client.getattr(fid).size == os.stat(export / "f").st_size == (5 << 30) + 3
    assert client.read(fid, (5 << 30) - 1, 9).data == b"\0far"
    assert errno_of(client.read, fid, 1 << 63, 1) == errno.EINVAL


def test_walk_rules(client, export):
    (export / "d").mkdir()
    (export / "d/f").touch()
    assert errno_of(client.walk, ROOT, 50, ["none"]) == errno.ENOENT
    assert len(client.walk(ROOT, 50, ["d", "none"]).qids) == 1
    assert len(client.walk(ROOT, 50, ["d", "f", "x"]).qids) == 2
    assert errno_of(client.clunk, 50) == errno.EBADF
    qids = client.walk(ROOT, 50, ["d", ".", "..", "d"]).qids
    directory = (0x80, 0, os.stat(export / "d").st_ino)
    assert qids == [directory, directory, client.getattr(ROOT).qid, directory]
    client.walk(50, 50, ["f"])
    assert client.getattr(50).qid == (0, 0, os.stat(export / "d/f").st_ino)
    clone = client.find(start=client.open("d/f"))
    assert errno_of(client.read, clone, 0, 1) == errno.EBADF
    assert client.getattr(client.find("f", start=client.open("d"))).qid == client.getattr(50).qid


def test_create(client, export):
    fid = client.create("f", BOTH | EXCLUSIVE, 0o100444)
    client.write(fid, 0, b"hello")
    client.setattr(fid, SIZE | MTIME | CTIME, size=2)
    assert ((export / "f").read_text(), os.stat(export / "f").st_mode) == ("he", 0o100444)
    assert errno_of(client.create, "f", BOTH | EXCLUSIVE) == errno.EEXIST
    assert client.read(client.create("f", READ), 0, 9).data == b"he"
    client.create("g", WRITE, 0o666)
    (export / "g").write_text("old")
    client.create("g", WRITE | TRUNCATE)
    assert ((export / "g").read_text(), os.stat(export / "g").st_mode) == ("", 0o100666)


def test_append_only_on_write_only_opens(client, export):
    (export / "f").write_text("12345")
    hand_over(export)
    client.write(client.open("f", WRITE | APPEND), 0, b"a")
    client.write(client.open("f", BOTH | APPEND), 0, b"b")
    assert (export / "f").read_text() == "b2345a"


def test_attributes(client, export):
    (export / "f").write_text("abc")
    hand_over(export)
    fid = client.find("f")
    client.setattr(fid, MODE | SIZE | ATIME | ATIME_SET | MTIME | MTIME_SET, 0o100640, size=7,
                   atime=5, atime_ns=6, mtime=(-86400) % (1 << 64), mtime_ns=999999999)
    host, seen = os.stat(export / "f"), client.getattr(fid)
    assert (host.st_mode, host.st_size, host.st_atime_ns, host.st_mtime_ns) == (
        0o100640, 7, 5000000006, -86400 * 10**9 + 999999999)
    assert (seen.mode, seen.size, seen.nlink, seen.blocks, seen.mtime_ns, seen.uid, seen.gen) == (
        host.st_mode, 7, 1, host.st_blocks, 999999999, host.st_uid, 0)
    assert seen.ctime * 10**9 + seen.ctime_ns == host.st_ctime_ns
    client.setattr(fid, MTIME)
    host = os.stat(export / "f")
    assert host.st_mtime > 10**9 and host.st_atime_ns == 5000000006
    assert errno_of(client.setattr, fid, MTIME | MTIME_SET, mtime_ns=10**9) == errno.EINVAL


def test_statfs_and_fsync(client, export):
    host, seen = os.statvfs(export), client.statfs(ROOT)
    assert (seen.bsize * seen.blocks, seen.files, seen.namelen) == (
        host.f_frsize * host.f_blocks, host.f_files, 255)
    fid = client.create("f")
    client.fsync(fid, 1)
    client.fsync(client.open(""), 0)
    client.socket.sendall(struct.pack("<IBHI", 11, 50, 1, fid))
    assert client.receive().kind == "Rfsync"


def test_links_and_special_files(client, export):
    client.create("f")
    client.link(ROOT, client.find("f"), "g")
    assert os.stat(export / "g").st_nlink == 2 and client.stat("g").qid == client.stat("f").qid
    target = "t" * 4095
    assert client.symlink(ROOT, "l", target).qid[0] == 2
    client.link(ROOT, client.find("l"), "m")
    assert client.readlink(client.find("m")).target == os.readlink(export / "m") == target
    client.setattr(client.find("l"), MTIME | MTIME_SET, mtime=7)
    assert os.lstat(export / "l").st_mtime == 7
    for name, kind in ("p", stat.S_IFIFO), ("s", stat.S_IFSOCK):
        client.mknod(ROOT, name, kind | 0o640, gid=os.getegid())
        assert os.stat(export / name).st_mode == kind | 0o640
        assert errno_of(client.open, name) == errno_of(client.create, name) == errno.ENXIO


def test_devices_are_made_but_never_opened(root, serve, export, cleanup):
    client = cleanup.enter_context(Talk(serve(squash_root=False)))
    client.mknod(ROOT, "d", stat.S_IFCHR | 0o600, 300, 70000)
    assert os.stat(export / "d").st_rdev == client.stat("d").rdev == os.makedev(300, 70000)
    client.mknod(ROOT, "null", stat.S_IFCHR | 0o666, 1, 3)
    assert errno_of(client.open, "null") == errno.ENXIO


def test_names_of_any_bytes(client, export):
    names = [os.fsdecode(bytes(range(1, 47)) + bytes(range(48, 256))), "x" * 255, "...", " ", "é"]
    for name in names:
        client.create(name)
    assert sorted(os.listdir(export)) == sorted(names)
    assert sorted(e.name for e in client.entries(client.open(""))) == sorted([".", ".."] + names)
    assert errno_of(client.create, "x" * 256) == errno.ENAMETOOLONG


def test_fids_follow_renames_and_unlinks_by_anyone(client, export):
    (export / "a").mkdir()
    (export / "a/f").write_text("old")
    hand_over(export)
    directory, path, opened = client.find("a"), client.find("a/f"), client.open("a/f", BOTH)
    os.rename(export / "a", export / "b")
    client.mkdir(directory, "made", 0o750, os.getegid())
    assert os.stat(export / "b/made").st_mode == 0o40750
    (export / "b/new").write_text("replacement")
    os.rename(export / "b/new", export / "b/f")
    client.setattr(path, MODE, 0o600)
    assert (client.getattr(path).size, client.getattr(opened).nlink) == (3, 0)
    assert (client.getattr(opened).mode, client.read(opened, 0, 9).data) == (0o100600, b"old")
    assert errno_of(client.remove, path) == errno.ESTALE
    assert (export / "b/f").read_text() == "replacement"
    assert errno_of(client.getattr, path) == errno.EBADF


def test_rename_and_remove(client, export):
    (export / "d").mkdir()
    (export / "f").touch()
    os.link(export / "f", export / "twin")
    hand_over(export)
    fid, twin = client.find("f"), client.find("twin")
    client.rename(fid, client.find("d"), "g")
    client.renameat(client.find("d"), "g", ROOT, "h")
    client.remove(twin)
    assert sorted(os.listdir(export)) == ["d", "h"]
    client.remove(fid)
    assert errno_of(client.unlinkat, ROOT, "d", 0) == errno.EISDIR
    client.unlinkat(ROOT, "d", 0x200)
    assert os.listdir(export) == []
    assert errno_of(client.remove, client.find()) == errno.EBUSY


def test_evicted_fids_are_found_again_or_stale(serve, export):
    (export / "a/b").mkdir(parents=True)
    for name in "kept", "moved", "replaced":
        (export / "a/b" / name).write_text(name)
    for number in range(300):
        (export / f"d{number}").mkdir()
    hand_over(export)
    with Talk(serve(preexec_fn=few_descriptors)) as client:
        kept, moved, replaced = map(client.find, ("a/b/kept", "a/b/moved", "a/b/replaced"))
        for number in range(300):
            client.find(f"d{number}")
        client.renameat(ROOT, "a", client.find("d0"), "z")
        os.rename(export / "d0/z/b/moved", export / "elsewhere")
        os.unlink(export / "d0/z/b/replaced")
        (export / "d0/z/b/replaced").touch()
        assert client.getattr(kept).size == 4
        assert errno_of(client.getattr, moved) == errno_of(client.getattr, replaced) == errno.ESTALE


def test_listing_resumes_anywhere_while_the_directory_changes(client, export):
    names = {f"{number:0{1 + number % 90}}" for number in range(600)}
    for name in names:
        (export / name).touch()
    fid = client.open("")
    listing = client.entries(fid, count=300)
    assert sorted(e.name for e in listing) == sorted(names | {".", ".."})
    assert all(e.type == 8 and e.qid[2] == os.stat(export / e.name).st_ino
               for e in listing if e.name in names)
    for entry in listing[:300]:
        if entry.name in names:
            os.unlink(export / entry.name)
    rest = client.entries(fid, listing[299].offset)
    assert [e.name for e in rest] == [e.name for e in listing[300:]]
    (export / "late").touch()
    assert "late" in [e.name for e in client.entries(fid)]
    assert errno_of(client.readdir, fid, 0, 24) == errno.EINVAL


def test_extended_attributes(client, export):
    fid = client.create("f")
    client.set_xattr(fid, "user.a", b"value")
    client.set_xattr(fid, "user.empty", b"")
    assert {n: os.getxattr(export / "f", n) for n in os.listxattr(export / "f")} == {
        "user.a": b"value", "user.empty": b""}
    assert client.get_xattr(fid, "user.a") == b"value"
    assert sorted(client.get_xattr(fid, "").split(b"\0")) == [b"", b"user.a", b"user.empty"]
    assert errno_of(client.set_xattr, fid, "user.a", b"x", 1) == errno.EEXIST
    client.set_xattr(fid, "user.a", b"", 2)
    assert errno_of(client.get_xattr, fid, "user.a") == errno.ENODATA
    short = client.find("f")
    client.xattrcreate(short, "user.short", 5, 0)
    client.write(short, 0, b"1234")
    assert errno_of(client.clunk, short) == errno.EINVAL
    assert os.listxattr(export / "f") == ["user.empty"]


def test_acls(client, export):
    name = "system.posix_acl_access"
    acl = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 4, 4321, 4, 0, -1, 16, 4, -1, 32, 0, -1)
    fid = client.create("f")
    client.set_xattr(fid, name, acl)
    assert "user:4321:r--" in run(tool("getfacl"), "-n", export / "f").stdout
    assert client.get_xattr(fid, name) == acl
    for _ in range(2):
        client.set_xattr(fid, name, b"")
    assert os.listxattr(export / "f") == []


def test_qids_are_unique_across_submounts_and_restarts(root, serve, export, cleanup):
    for name in "one", "two":
        (export / name).mkdir()
        run("mount", "-t", "tmpfs", "none", export / name)
        cleanup.callback(run, "umount", export / name)
        (export / name / "f").touch()
    assert os.stat(export / "one/f").st_ino == os.stat(export / "two/f").st_ino
    seen = []
    for _ in range(2):
        with Talk(serve()) as client:
            seen.append([client.stat(p).qid for p in ("", "one", "two", "one/f", "two/f")])
            listed = {e.name: e.qid for e in client.entries(client.open("two"))}
    assert len(set(seen[0])) == 5 and seen[0] == seen[1]
    assert listed == {"..": seen[0][0], ".": seen[0][2], "f": seen[0][4]}
