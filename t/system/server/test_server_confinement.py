"""No request reaches anything that was never under the export.

The servers run without their sandbox, which would hide a fault in their own checks."""
import errno
import functools
import os
import stat
import threading

import pytest

import processes
import wire
from talk import (ATIME, BOTH, EXCLUSIVE, GID, MODE, MTIME, MTIME_SET, READ, ROOT, SIZE, TRUNCATE,
                  UID, WRITE, Talk, connect_as, errno_of)
from trouble import ONE_CPU, await_log, chain_of, pipeline, send_all, stopped

SECRET = b"never under the export"
ALICE, BOB, CLUB = 4001, 4002, 4500
NEW = 999
REMOVE_DIRECTORY = 0x200


def snapshot(top):
    """ctime moves with any change of data, attributes, links or names."""
    return {path: (status.st_ino, status.st_mode, status.st_nlink, status.st_size, status.st_uid,
                   status.st_ctime_ns, os.listxattr(path, follow_symlinks=False))
            for path in [top, *top.rglob("*")] for status in [path.lstat()]}


@pytest.fixture
def serve(serve):
    """With root's powers, or the host's permissions would stop an escape, and so hide it."""
    return functools.partial(serve, squash_root=False)


@pytest.fixture(autouse=True)
def outside(scratch):
    path = scratch / "outside"
    (path / "d").mkdir(parents=True)
    (path / "f").write_bytes(SECRET)
    os.setxattr(path / "f", "user.secret", SECRET)
    before = snapshot(path)
    yield path
    assert snapshot(path) == before


@pytest.fixture(params=[[], ["--map-owners"]], ids=["real", "mapped"])
def client(request, serve, export, outside, cleanup):
    (export / "d").mkdir()
    (export / "d/f").write_text("inside")
    (export / "to-file").symlink_to(outside / "f")
    (export / "to-directory").symlink_to("../outside")
    (export / "to-nothing").symlink_to(outside / "new")
    return cleanup.enter_context(Talk(serve("--no-sandbox", *request.param), wire.DIALECT))


def naming_requests(client, directory, name):
    """Every request that takes the name of an entry, in each of its places."""
    file = client.find("d/f")
    home = client.find("d")
    return [("Twalk", directory, NEW, [name]),
            ("Tlcreate", client.find(start=directory), name, BOTH | TRUNCATE, 0o666),
            ("Tmkdir", directory, name, 0o777),
            ("Tmknod", directory, name, stat.S_IFIFO | 0o666),
            ("Tsymlink", directory, name, "target"),
            ("Tlink", directory, file, name),
            ("Trename", file, directory, name),
            ("Trenameat", directory, name, home, "taken"),
            ("Trenameat", home, "f", directory, name),
            ("Trenameat2", directory, name, home, "f", 2),
            ("Trenameat2", home, "f", directory, name, 2),
            ("Tunlinkat", directory, name, 0),
            ("Tunlinkat", directory, name, REMOVE_DIRECTORY)]


def errors(client, requests):
    return [getattr(reply, "ecode", reply.kind) for reply in pipeline(client, requests, depth=1)]


def listed_parent(client, directory):
    """The inode that a listing gives for "..", of which it must give no attributes."""
    plain, plus = ({entry.name: entry for entry in client.entries(directory, plus=plus)}[".."]
                   for plus in (False, True))
    assert plus.valid == 0
    return plain.qid[2]


def test_dot_dot_stops_at_the_root(client, export):
    top = export.stat().st_ino
    assert [qid[2] for qid in client.walk(ROOT, NEW, [".."] * 16).qids] == [top] * 16
    assert client.stat("d/../../..").qid[2] == top
    assert len(client.walk(ROOT, NEW + 1, ["..", "outside", "f"]).qids) == 1
    assert listed_parent(client, client.open("")) == top


def test_dot_dot_stops_at_the_directory_that_was_attached(client, export):
    client.attach(NEW, wire.NOFID, "", f"{export}/d", os.geteuid())
    assert client.getattr(client.find("../..", NEW)).qid[2] == (export / "d").stat().st_ino


def test_the_root_itself_stays(client, export):
    assert errno_of(client.rename, ROOT, client.find("d"), "x") == errno.EBUSY
    assert errno_of(client.remove, client.find("d/..")) == errno.EBUSY


@pytest.mark.parametrize("name", ["../outside/f", "to-directory/f", "{outside}/f", "d/", "/",
                                  "to-file\0", "..\0", "\0", "", ".", ".."], ids=ascii)
def test_a_name_is_one_entry(client, export, outside, name):
    requests = naming_requests(client, ROOT, name.format(outside=outside))
    if name in (".", ".."):
        del requests[0]
    before = snapshot(export)
    assert errors(client, requests) == [errno.EINVAL] * len(requests)
    assert snapshot(export) == before


def test_a_link_is_no_directory(client):
    link = client.find("to-directory")
    for name in "f", "new":
        requests = naming_requests(client, link, name)
        assert errors(client, requests) == [errno.ENOTDIR] * len(requests)
    assert errno_of(client.walk, link, NEW, [".."]) == errno.ENOTDIR
    assert errno_of(client.watch, link, 1) == errno.ENOTDIR
    assert len(client.walk(ROOT, NEW, ["to-directory", "f"]).qids) == 1
    assert errno_of(client.getattr, NEW) == errno.EBADF


@pytest.mark.parametrize("name", ["to-file", "to-directory", "to-nothing"])
def test_a_links_fid_is_the_link_itself(client, export, name):
    link, inode = client.find(name), (export / name).lstat().st_ino
    for flags in READ, WRITE | TRUNCATE:
        assert errno_of(client.lopen, link, flags) == errno.ELOOP
    assert errno_of(client.setattr, link, MODE, 0o777) == errno.EOPNOTSUPP
    assert errno_of(client.setattr, link, SIZE) == errno.EINVAL
    assert errno_of(client.get_xattr, link, "user.secret") == errno.ENODATA
    assert b"user." not in client.get_xattr(link, "")
    assert errno_of(client.set_xattr, link, "user.new", b"1") == errno.EPERM
    assert errno_of(client.set_xattr, link, "user.secret", b"", 2) == errno.EPERM
    client.setattr(link, UID | GID | MTIME | MTIME_SET, 0, os.geteuid(), os.getegid(), mtime=5)
    assert (export / name).lstat().st_mtime == 5
    listed, = (entry for entry in client.entries(client.open(""), plus=True) if entry.name == name)
    for attributes in client.getattr(link), listed:
        assert stat.S_ISLNK(attributes.mode) and attributes.qid[2] == inode
    client.link(ROOT, link, "twin")
    client.rename(link, client.find("d"), "moved")
    assert (export / "twin").lstat().st_ino == (export / "d/moved").lstat().st_ino == inode
    client.remove(link)
    assert os.listdir(export / "d") == ["f"]


@pytest.mark.parametrize("name", ["to-file", "to-directory", "to-nothing"])
def test_a_link_as_the_last_name_is_not_followed(client, export, name):
    assert errno_of(client.create, name, BOTH | TRUNCATE) == errno.ELOOP
    assert errno_of(client.create, name, BOTH | EXCLUSIVE) == errno.EEXIST
    assert errors(client, naming_requests(client, ROOT, name)[2:6]) == [errno.EEXIST] * 4
    assert errno_of(client.unlinkat, ROOT, name, REMOVE_DIRECTORY) == errno.ENOTDIR
    client.renameat(client.find("d"), "f", ROOT, name)
    assert not (export / name).is_symlink() and (export / name).read_text() == "inside"


def test_a_directory_that_was_swapped_for_a_link(client, export, outside):
    directory, file = client.find("d"), client.find("d/f")
    (export / "d").rename(export / "old")
    (export / "d").symlink_to(outside)
    client.lopen(file, BOTH | TRUNCATE)
    client.write(file, 0, b"changed")
    client.mkdir(directory, "new", 0o755, wire.NONUNAME)
    assert (export / "old/f").read_text() == "changed" and (export / "old/new").is_dir()
    assert len(client.walk(ROOT, NEW, ["d", "f"]).qids) == 1


def test_a_directory_that_is_swapped_all_the_time(client, export, outside, cleanup):
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in "d", "to-directory":
                (export / name).rename(export / "x")
                (export / "x").rename(export / name)

    def use(fid):
        return chain_of(("Twalk", ROOT, fid, ["x", "f"]), ("Tlopen", fid, BOTH),
                        ("Twrite", fid, 0, b"in"), ("Tread", fid, 0, 99), ("Tclunk", fid))

    def enough():
        for reply in pipeline(client, [use(next(client.fids)) for _ in range(50)]):
            steps = wire.steps(reply.data)
            if steps[0].kind == "Rwalk":
                seen.add(steps[3].data if len(steps) > 1 else steps[0].qids[0][0])
        rounds.append(None)
        return len(rounds) > 20 and {b"inside", link_qid_type} <= seen

    seen, rounds, link_qid_type = set(), [], 2
    swapper = threading.Thread(target=swap)
    swapper.start()
    cleanup.callback(swapper.join)
    cleanup.callback(done.set)
    processes.wait_for(enough, "walks to meet both the directory and the link", 120)
    assert SECRET not in seen


def test_a_directory_that_was_moved_out_keeps_its_old_parent(client, export, scratch):
    (export / "d/e").mkdir()
    elsewhere = scratch / "elsewhere"
    (elsewhere / "neighbour").mkdir(parents=True)
    directory, below, listing = client.find("d"), client.find("d/e"), client.open("d")
    (export / "d").rename(elsewhere / "d")
    top = export.stat().st_ino
    assert client.getattr(client.find("..", directory)).qid[2] == top
    assert client.getattr(client.find("../..", below)).qid[2] == top
    assert len(client.walk(directory, NEW, ["..", "neighbour"]).qids) == 1
    assert listed_parent(client, listing) == top
    assert errno_of(client.rename, directory, ROOT, "back") == errno.ENOENT
    assert errno_of(client.remove, directory) == errno.ENOENT
    assert sorted(os.listdir(elsewhere)) == ["d", "neighbour"]


@pytest.mark.parametrize("successor", ["link", "directory", None])
def test_an_evicted_fid_never_finds_another_file(serve, export, outside, successor):
    (export / "d").mkdir()
    (export / "d/f").touch()
    for number in range(100):
        (export / str(number)).mkdir()
    with Talk(serve("--no-sandbox", prefix=[*ONE_CPU, "prlimit", "--nofile=128"])) as client:
        directory, file = client.find("d"), client.find("d/f")
        for number in range(100):
            client.find(str(number))
        (export / "d").rename(export / "old")
        if successor == "link":
            (export / "d").symlink_to(outside)
        elif successor:
            (export / "d/f").mkdir(parents=True)
        assert errno_of(client.lopen, file, BOTH | TRUNCATE) == errno.ESTALE
        assert errno_of(client.mkdir, directory, "new") == errno.ESTALE


@pytest.mark.parametrize("aname, error", [
    ("..", errno.ENOENT), ("../outside", errno.ENOENT), ("{outside}", errno.ENOENT),
    ("{export}/..", errno.EINVAL), ("{export}/../outside", errno.EINVAL),
    ("{export}/d/../../outside", errno.EINVAL), ("{export}/..\0", errno.EINVAL),
    ("{export}/to-directory", errno.ENOTDIR), ("{export}/to-directory/d", errno.ENOTDIR),
    ("{export}-sibling", errno.ENOENT), ("{export}\0", errno.ENOENT)], ids=ascii)
def test_an_aname_cannot_climb_out(serve, scratch, export, outside, aname, error):
    (export / "d").mkdir()
    (export / "to-directory").symlink_to(outside)
    (scratch / "export-sibling").mkdir()
    aname = aname.format(export=export, outside=outside)
    assert errno_of(Talk, serve("--no-sandbox"), aname=aname) == error


def test_nothing_crosses_between_exports(serve, export, outside):
    (export / "f").touch()
    server = serve("--no-sandbox", exports=[f"ours={export}", f"other={outside}"])
    with Talk(server, wire.DIALECT, aname="ours") as client:
        client.attach(NEW, wire.NOFID, "", "other", os.geteuid())
        theirs = client.find("f", NEW)
        client.lopen(theirs, BOTH)
        requests = [("Tlink", ROOT, theirs, "g"), ("Trename", theirs, ROOT, "g"),
                    ("Trenameat", ROOT, "f", NEW, "g"),
                    ("Tcopy", client.open("f"), 0, theirs, 0, 1)]
        assert errors(client, requests) == [errno.EXDEV] * 4


def test_a_read_only_export_refuses_every_change(serve, export):
    (export / "d").mkdir()
    (export / "d/f").write_text("inside")
    before = snapshot(export)
    with Talk(serve("--no-sandbox", "--read-only"), wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES)
        file, opened = client.find("d/f"), client.open("d/f")
        requests = [
            *naming_requests(client, client.find("d"), "f")[1:],
            *(("Tlopen", file, flags) for flags in (WRITE, BOTH, 3, READ | TRUNCATE)),
            *(("Tsetattr", file, valid) for valid in (MODE, UID, GID, SIZE, ATIME, MTIME)),
            ("Tlcreate", client.find("d"), "new", READ), ("Txattrcreate", file, "user.a", 0),
            ("Twrite", opened, 0, b"x"), ("Tappend", opened, b"x"),
            ("Tfallocate", opened, 0, 0, 99), ("Tcopy", opened, 0, opened, 9, 1),
            ("Taccess", file, os.W_OK), ("Taccess", file, os.R_OK | os.W_OK),
            ("Ttmpfile", client.find("d"), BOTH), ("Tremove", client.find("d/f"))]
        harmless = {"statfs", "readlink", "getattr", "xattrwalk", "readdir", "fsync", "lock",
                    "getlock", "version", "auth", "attach", "flush", "walk", "read", "clunk",
                    "chain", "ordered", "exports", "disconnect",
                    "session", "readdirplus", "watch", "changes", "seek", "status",
                    "resume", "fflush", "barrier", "syncfs"}
        assert {request[0][1:] for request in requests} == set(wire.MESSAGES) - harmless
        assert errors(client, requests) == [errno.EROFS] * len(requests)
        for request in requests[:-1]:
            assert client.run_chain(request)[0].ecode == errno.EROFS
        assert client.read(opened, 0, 99).data == b"inside"
        client.access(file, os.R_OK)
        client.fflush(opened)
        client.syncfs(ROOT)
    assert snapshot(export) == before


@pytest.mark.parametrize("listen", ["unix", "tcp"])
def test_a_local_user_cannot_claim_other_ids(root, serve, export, listen):
    export.chmod(0o777)
    (export / "f").write_bytes(SECRET)
    os.chown(export / "f", BOB, CLUB)
    (export / "f").chmod(0o660)
    server = serve("--no-sandbox", listen=listen)
    for uid in 0, BOB:
        assert errno_of(Talk, connect_as(ALICE, server), uid=uid) == errno.EPERM
    await_log(server, f"--allow uid:{ALICE}")
    with Talk(connect_as(ALICE, server), wire.DIALECT, uid=ALICE) as client:
        client.attach(NEW, wire.NOFID, "root", "", wire.NONUNAME)
        assert errno_of(client.lopen, client.find("f", NEW), READ) == errno.EACCES
        for uid, error in (0, errno.EPERM), (BOB, errno.EPERM), (ALICE, errno.EACCES):
            reply, = client.run_chain(("Tlopen", client.find("f"), READ), uid=uid, gid=CLUB,
                                      groups=[CLUB])
            assert reply.ecode == error
        mine = client.create("mine", mode=0o2755, gid=CLUB)
        client.run_chain(("Tmkdir", ROOT, "too", 0o755, CLUB), uid=ALICE, gid=CLUB, groups=[CLUB])
        assert errno_of(client.setattr, mine, GID, gid=CLUB) == errno.EPERM
        assert errno_of(client.setattr, mine, UID, uid=BOB) == errno.EPERM
        assert errno_of(client.status, 1 << 16) == errno.EACCES
    for name in "mine", "too":
        assert (export / name).stat().st_uid == ALICE and (export / name).stat().st_gid != CLUB


@pytest.mark.parametrize("listen, words", [("unix", "may act only as itself"),
                                           ("tcp", "cannot tell which user")])
def test_closing_before_the_accept_gains_nothing(root, serve, export, listen, words):
    def request_as_root(peer, name):
        client = wire.Client(peer, version=None)
        send_all(client, [("Tversion", 8192, wire.DIALECT),
                          chain_of(("Tattach", ROOT, wire.NOFID, "", "", 0),
                                   ("Tmkdir", ROOT, name, 0o755))])
        return client

    server = serve("--no-sandbox", listen=listen)
    with stopped(server):
        request_as_root(connect_as(ALICE, server), "claimed").close()
    await_log(server, words)
    with request_as_root(processes.connect(server.address), "real") as client:
        assert [client.receive().kind, client.receive().kind] == ["Rversion", "Rchain"]
    assert os.listdir(export) == ["real"]
