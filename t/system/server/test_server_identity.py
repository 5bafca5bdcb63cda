"""Whom a request acts as: squashing, groups, capabilities and --map-owners."""
import errno
import grp
import os
import pathlib
import pwd
import re
import stat
import struct

import pytest

import wire
from processes import NOBODY
from talk import GID, MODE, ROOT, SIZE, UID, WRITE, Talk, as_user, errno_of

STRANGER = 4001  # in no user database


@pytest.fixture(autouse=True)
def open_export(root, export):
    export.chmod(0o777)


def owner(path):
    return os.lstat(path).st_uid, os.lstat(path).st_gid


def make(path, mode, uid=0, gid=0):
    path.write_text("data")
    os.chown(path, uid, gid)
    path.chmod(mode)


def test_root_is_squashed_by_default(serve, export):
    make(export / "secret", 0o640)
    server = serve()
    with Talk(server, wire.DIALECT, uid=0) as client:
        client.create("f", gid=0)
        assert errno_of(client.open, "secret") == errno.EACCES
        assert errno_of(client.mknod, ROOT, "d", stat.S_IFBLK | 0o666, 7, 0) == errno.EPERM
        assert errno_of(client.set_xattr, client.find("f"), "trusted.a", b"1") == errno.EPERM
        assert client.session(0).flags == 1
        replies = client.run_chain(("Twalk", ROOT, 99, ["secret"]), ("Tlopen", 99, 0),
                                   uid=STRANGER, gid=0, groups=[0])
        assert replies[1].ecode == errno.EACCES
    with Talk(server, uid=STRANGER) as client:
        client.create("g", gid=0)
        client.create("h", gid=4500)
        assert errno_of(client.setattr, client.find("h"), GID, gid=0) == errno.EPERM
        client.setattr(client.create("i"), GID, gid=4600)
    assert [owner(export / name) for name in "fghi"] == [
        (NOBODY, NOBODY), (STRANGER, NOBODY), (STRANGER, 4500), (STRANGER, 4600)]


def test_the_first_attach_of_linux_goes_by_name(serve, export):
    daemon = pwd.getpwnam("daemon")
    with Talk(serve()) as client:
        for fid, name in (50, "daemon"), (51, "no-such-user"), (52, "nobody"):
            client.attach(fid, wire.NOFID, name, "", wire.NONUNAME)
            client.mkdir(fid, name, 0o755, wire.NONUNAME)
    assert owner(export / "daemon") == (daemon.pw_uid, daemon.pw_gid)
    assert owner(export / "no-such-user") == owner(export / "nobody") == (NOBODY, NOBODY)


def test_a_chain_carries_groups(serve, export):
    make(export / "f", 0o060, gid=4500)
    with Talk(serve(), wire.DIALECT) as client:
        outcomes = [client.run_chain(("Twalk", ROOT, fid, ["f"]), ("Tlopen", fid, WRITE),
                                     uid=STRANGER, gid=STRANGER, groups=groups)[1].kind
                    for fid, groups in ((50, [7, 4500]), (51, [7]), (52, [4500]), (53, []))]
        assert outcomes == ["Rlopen", "Rlerror", "Rlopen", "Rlerror"]
        assert client.write(50, 0, b"x").count == 1


def test_unsquashed_ids_only_set_ownership(serve, export):
    make(export / "secret", 0o600)
    make(export / "setuid", 0o6777)
    (export / "shared").mkdir()
    os.chown(export / "shared", 0, 4500)
    (export / "shared").chmod(0o2770)
    server = serve(squash_root=False)
    with Talk(server, uid=STRANGER) as client:
        assert client.read(client.open("secret"), 0, 9).data == b"data"
        client.mkdir(client.find("shared"), "d", 0o755, STRANGER)
        client.setattr(client.create("f", gid=4600), MODE | GID, 0o2755, gid=4700)
        client.write(client.open("setuid", WRITE), 0, b"x")
    assert (owner(export / "shared/d"), os.stat(export / "shared/d").st_mode) == (
        (STRANGER, 4500), 0o42755)
    assert (owner(export / "f"), os.stat(export / "f").st_mode) == ((STRANGER, 4700), 0o102755)
    assert os.stat(export / "setuid").st_mode == 0o100777
    with Talk(server, uid=0) as client:
        client.write(client.open("f", WRITE), 0, b"x")
    assert os.stat(export / "f").st_mode == 0o102755


def test_a_writer_may_announce_that_setuid_goes(serve, export):
    make(export / "f", 0o4777, uid=4002)
    with Talk(serve(), uid=STRANGER) as client:
        fid = client.open("f", WRITE)
        assert errno_of(client.setattr, fid, MODE, 0o666) == errno.EPERM
        client.setattr(fid, MODE | SIZE, 0o777, size=1)
    assert os.stat(export / "f").st_mode == 0o100777


def test_squash_makes_everyone_one_user(serve, export):
    server = serve("--squash", "4100:daemon")
    for uid in 0, STRANGER:
        with Talk(server, uid=uid) as client:
            client.create(str(uid), gid=4500)
        assert owner(export / str(uid)) == (4100, grp.getgrnam("daemon").gr_gid)


@pytest.mark.parametrize("squash_root, kept", [(True, 0xc4), (False, 0x882000df)])
def test_only_the_needed_capabilities_are_kept(serve, squash_root, kept):
    server = serve(squash_root=squash_root)
    masks = {int(re.search(r"CapPrm:\t(\w+)", (task / "status").read_text())[1], 16)
             for task in pathlib.Path(f"/proc/{server.pid}/task").iterdir()
             if (task / "status").read_text().count("Seccomp:\t2") or task.name == str(server.pid)}
    assert masks == {kept}


@pytest.fixture
def mapped(serve, export, cleanup):
    os.chown(export, 4100, 4100)
    return cleanup.enter_context(Talk(serve("--map-owners", prefix=as_user(4100)), uid=0))


def stored(path):
    return {name.removeprefix("user.virtfs."): os.getxattr(path, name)
            for name in os.listxattr(path)}


def test_an_unprivileged_server_acts_as_itself(serve, export):
    with Talk(serve(prefix=as_user(4100)), uid=0) as client:
        assert errno_of(client.setattr, client.create("f", gid=0), UID, uid=0) == errno.EPERM
    assert owner(export / "f") == (4100, 4100)


@pytest.mark.parametrize("flags", [(), ("--map-owners",)], ids=["plain", "mapped"])
@pytest.mark.parametrize("prefix", [(), as_user(4100)], ids=["root", "unprivileged"])
def test_a_rename_leaves_a_whiteout(prefix, flags, serve, export):
    exchange, whiteout = 2, 4
    with Talk(serve(*flags, prefix=prefix), wire.DIALECT, uid=0) as client:
        fid = client.create("a")
        client.create("b")
        for bad_flags in whiteout | exchange, 8:
            assert errno_of(client.renameat2, ROOT, "a", ROOT, "b", bad_flags) == errno.EINVAL
        client.renameat2(ROOT, "a", ROOT, "b", whiteout)
        listed = {entry.name: entry for entry in client.entries(client.open(""), plus=True)}
        for seen in client.stat("a"), listed["a"]:
            assert (seen.mode, seen.rdev) == (stat.S_IFCHR, 0)
        assert client.stat("b").qid == client.getattr(fid).qid
        client.remove(fid)
        client.unlinkat(ROOT, "a")
    assert os.listdir(export) == []


def test_mapped_owners_are_stored_as_qemu_does(mapped, export):
    mapped.setattr(mapped.create("f", mode=0o644), UID | GID | MODE, 0o4111, uid=1000, gid=2000)
    mapped.mknod(ROOT, "dev", stat.S_IFCHR | 0o620, 4, 65, 5)
    assert stored(export / "f") == {
        "uid": bytes.fromhex("e8030000"), "gid": bytes.fromhex("d0070000"),
        "mode": bytes.fromhex("49880000")}
    assert stored(export / "dev") == {
        "uid": bytes(4), "gid": bytes.fromhex("05000000"), "mode": bytes.fromhex("90210000"),
        "rdev": bytes.fromhex("4104000000000000")}
    assert [os.stat(export / name).st_mode for name in ("f", "dev")] == [0o100711, 0o100600]
    seen, device = mapped.stat("f"), mapped.stat("dev")
    assert (seen.uid, seen.gid, seen.mode, device.mode, device.rdev) == (
        1000, 2000, 0o104111, 0o20620, os.makedev(4, 65))
    assert errno_of(mapped.open, "dev") == errno.ENXIO


def test_mapped_directories_and_links(mapped, export):
    mapped.mkdir(ROOT, "d", 0o2000, 300)
    directory = mapped.find("d")
    mapped.setattr(directory, UID, uid=200)
    mapped.mkdir(directory, "sub", 0o700, 0)
    mapped.symlink(directory, "l", "target", 0)
    mapped.setattr(mapped.find("d/l"), UID, uid=9)
    link, sub = mapped.stat("d/l"), mapped.stat("d/sub")
    assert (os.readlink(export / "d/l"), link.uid, link.gid) == ("target", 200, 300)
    assert (sub.gid, sub.mode) == (300, 0o42700)


def test_files_of_qemu_and_of_the_host(mapped, export):
    make(export / "link", 0o600, 4100)
    for name, value in ("uid", 7), ("gid", 8), ("mode", stat.S_IFLNK | 0o777):
        os.setxattr(export / "link", f"user.virtfs.{name}", struct.pack("<I", value))
    assert mapped.walk(ROOT, 50, ["link"]).qids[0][0] == 2
    assert (mapped.readlink(50).target, mapped.getattr(50).uid, mapped.getattr(50).size) == (
        "data", 7, 4)
    make(export / "plain", 0o444, 4100, 4100)
    mapped.setattr(mapped.find("plain"), UID, uid=5)
    assert (mapped.stat("plain").uid, mapped.stat("plain").gid, mapped.stat("plain").mode) == (
        5, 4100, 0o100444)


def test_mapped_attributes_are_out_of_reach(mapped, export):
    fid = mapped.create("f")
    mapped.set_xattr(fid, "user.mine", b"1")
    mapped.set_xattr(fid, "system.posix_acl_access", b"acl")
    assert sorted(mapped.get_xattr(fid, "").split(b"\0")) == [
        b"", b"system.posix_acl_access", b"user.mine"]
    assert errno_of(mapped.get_xattr, fid, "user.virtfs.uid") == errno.ENODATA
    assert errno_of(mapped.set_xattr, fid, "user.virtfs.uid", b"1234") == errno.EPERM
    assert errno_of(mapped.set_xattr, fid, "user.virtfs.mode", b"", 2) == errno.EPERM
    assert stored(export / "f")["system.posix_acl_access"] == b"acl"


def test_a_write_clears_a_mapped_setuid_bit(mapped):
    mapped.create("f", mode=0o6777)
    mapped.attach(50, wire.NOFID, "", "", STRANGER)
    fid = mapped.find("f", start=50)
    mapped.lopen(fid, WRITE)
    mapped.write(fid, 0, b"x")
    assert mapped.stat("f").mode == 0o100777
