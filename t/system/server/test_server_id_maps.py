"""--map-uid and --map-gid: whom a request acts as, what it is shown, and what it cannot gain."""
import errno
import os
import shutil
import struct

import pytest

import wire
from host_files import with_accounts
from processes import NOBODY, program, run
from talk import GID, ROOT, UID, WRITE, Talk, as_user, errno_of

# The client's user 1000 and group 100 are the host's 4001 and 4100, and its group 50 is the team.
MAPS = ["--map-uid", "1000:4001", "--map-gid", "100:4100", "--map-gid", "50:4500"]
ALICE, BOB, USERS, TEAM, ADMINS = 4001, 4002, 4100, 4500, 4600
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"


@pytest.fixture
def serve(root, serve, scratch, export):
    """On this host Alice is in the team and among the admins."""
    (scratch / "passwd").write_text(f"alice:x:{ALICE}:{USERS}::/:\nbob:x:{BOB}:{USERS}::/:\n")
    (scratch / "group").write_text(f"team:x:{TEAM}:alice\nadmins:x:{ADMINS}:alice\n")
    export.chmod(0o777)
    return lambda *flags, **options: serve(*flags, **{"prefix": with_accounts(scratch), **options})


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def ids(attributes):
    return attributes.uid, attributes.gid


def make(path, mode, uid=0, gid=0):
    path.touch()
    os.chown(path, uid, gid)
    path.chmod(mode)


def acl(user, group):
    entries = [(1, 6, -1), (2, 6, user), (4, 4, -1), (8, 4, group), (0x10, 6, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def open_error(client, name, **caller):
    [reply] = client.run_chain(("Tlopen", client.find(name), WRITE), **caller)
    return getattr(reply, "ecode", 0)


def test_new_files_get_the_hosts_ids(serve, export):
    with Talk(serve(*MAPS), wire.DIALECT, uid=1000) as client:
        client.create("default")
        client.create("file", gid=50)
        client.mkdir(ROOT, "directory", 0o755, 50)
        client.symlink(ROOT, "link", "file", 50)
        client.mknod(ROOT, "fifo", 0o10644, 0, 0, 50)
        client.create("unmapped", gid=ADMINS)
        for name, gid in ("chain", 50), ("unmapped chain", ADMINS):
            client.run_chain(("Tmkdir", ROOT, name, 0o755, wire.NONUNAME), uid=1000, gid=gid)
    assert {path.name: owner(path) for path in export.iterdir()} == {
        **dict.fromkeys(["file", "directory", "link", "fifo", "chain"], (ALICE, TEAM)),
        "default": (ALICE, USERS), "unmapped": (ALICE, USERS), "unmapped chain": (ALICE, NOBODY)}


def test_every_kind_of_reply_shows_the_clients_ids(serve, export):
    make(export / "mapped", 0o644, ALICE, TEAM)
    make(export / "unmapped", 0o644, 1000, 100)
    expected = {"mapped": (1000, 50), "unmapped": (NOBODY, NOBODY)}
    with Talk(serve(*MAPS), wire.DIALECT, uid=1000) as client:
        assert {name: ids(client.stat(name)) for name in expected} == expected
        assert {entry.name: ids(entry) for entry in client.entries(client.open(""), plus=True)
                if entry.name in expected} == expected
        client.watch(client.find(), 1)
        for name in expected:
            (export / name).chmod(0o600)
        assert {change.name: ids(change) for change in
                wire.records(wire.CHANGE, client.changes(1 << 16).data)} == expected


@pytest.mark.parametrize("flags", [[], ["--no-root-squash"]], ids=["squashed", "unsquashed"])
@pytest.mark.parametrize("uid", [0, ALICE, BOB])
def test_an_unmapped_user_is_nobody(uid, flags, serve, export):
    make(export / "alice's", 0o660, ALICE, TEAM)
    with Talk(serve(*MAPS, *flags), wire.DIALECT, uid=uid) as client:
        client.create("f", gid=50)
        assert errno_of(client.open, "alice's") == errno.EACCES
        assert open_error(client, "alice's", uid=uid, gid=50, groups=[50]) == errno.EACCES
    assert owner(export / "f") == (NOBODY, NOBODY)


def test_a_name_is_no_way_round_the_map(serve, export):
    with Talk(serve(*MAPS)) as client:
        client.attach(50, wire.NOFID, "alice", "", wire.NONUNAME)
        client.mkdir(50, "d", 0o755, wire.NONUNAME)
    assert owner(export / "d") == (NOBODY, NOBODY)


def test_only_mapped_groups_count(serve, export):
    make(export / "team", 0o060, gid=TEAM)
    make(export / "admins", 0o060, gid=ADMINS)
    with Talk(serve(*MAPS), wire.DIALECT_2, uid=1000) as client:
        client.resume(ROOT, wire.FEATURES)
        for caller in ({}, {"uid": 1000, "gid": 100, "groups": wire.GROUPS_OF_HOST},
                       {"uid": 1000, "gid": 100, "groups": [ADMINS, 50]}):
            assert [open_error(client, name, **caller) for name in ("team", "admins")] == [
                0, errno.EACCES]
        assert open_error(client, "team", uid=1000, gid=TEAM, groups=[TEAM]) == errno.EACCES


def test_without_a_map_of_groups_the_user_has_all_its_own(serve, export):
    make(export / "admins", 0o060, gid=ADMINS)
    with Talk(serve("--map-uid", "1000:4001"), uid=1000) as client:
        assert ids(client.getattr(client.open("admins", WRITE))) == (NOBODY, ADMINS)


def test_the_hosts_root_stays_squashed(serve, export):
    make(export / "secret", 0o660)
    server = serve("--map-uid", "5:0", "--map-uid", "0:4001", "--map-gid", "5:0")
    for uid in 0, 5:
        with Talk(server, wire.DIALECT, uid=uid) as client:
            client.create(str(uid), gid=5)
            assert open_error(client, "secret", uid=uid, gid=5, groups=[5]) == errno.EACCES
    assert (owner(export / "0"), owner(export / "5")) == ((ALICE, NOBODY), (NOBODY, NOBODY))


@pytest.mark.parametrize("flags", ["--map-uid=0:4001:2", "--translate-uid=map:0:4001:1",
                                   "--translate-uid=squash-guest:0:4001:4294967295"])
def test_no_root_squash_needs_a_map_that_reaches_root(flags, serve, export):
    make(export / "secret", 0o660)
    with Talk(serve(flags, squash_root=False), uid=0) as client:
        assert errno_of(client.open, "secret") == errno.EACCES
        client.create("f", gid=0)
        assert errno_of(client.mknod, ROOT, "disk", 0o60666, 7, 0) == errno.EPERM
    assert owner(export / "f") == (ALICE, NOBODY)


def test_chown(serve, export):
    with Talk(serve(*MAPS, "--map-uid", "0:0", squash_root=False), uid=0) as client:
        fid = client.create("f")
        client.setattr(fid, UID | GID, uid=1000, gid=50)
        assert owner(export / "f") == (ALICE, TEAM)
        assert errno_of(client.setattr, fid, UID | GID, uid=BOB, gid=100) == errno.EINVAL
        assert errno_of(client.setattr, fid, UID | GID, uid=0, gid=USERS) == errno.EINVAL
        client.setattr(fid, GID, uid=BOB, gid=100)
    assert owner(export / "f") == (ALICE, USERS)


@pytest.mark.parametrize("name", [ACCESS, DEFAULT])
def test_acls(name, serve, export):
    with Talk(serve(*MAPS), uid=1000) as client:
        client.mkdir(ROOT, "d", 0o755, 100)
        fid = client.find("d")
        client.set_xattr(fid, name, acl(1000, 50))
        for unmapped in acl(BOB, 50), acl(1000, TEAM):
            assert errno_of(client.set_xattr, fid, name, unmapped) == errno.EINVAL
        assert errno_of(client.set_xattr, fid, name, acl(1000, 50)[:-3]) == errno.EINVAL
        assert os.getxattr(export / "d", name) == acl(ALICE, TEAM)
        assert client.get_xattr(fid, name) == acl(1000, 50)
        os.setxattr(export / "d", name, acl(1000, USERS))
        assert client.get_xattr(fid, name) == acl(NOBODY, 100)
        client.set_xattr(client.create("f"), "user.acl", acl(1000, 50))
    assert os.getxattr(export / "f", "user.acl") == acl(1000, 50)


def test_without_root_the_servers_own_ids_are_mapped(serve, export):
    make(export / "f", 0o600, ALICE, ALICE)
    flags = ["--map-uid", "1000:4001", "--map-gid", "1000:4001", "--map-gid", "50:4500"]
    with Talk(serve(*flags, prefix=as_user(ALICE, [TEAM])), uid=1000) as client:
        fid = client.open("f", WRITE)
        assert ids(client.getattr(fid)) == (1000, 1000)
        client.setattr(fid, UID | GID, uid=1000, gid=50)
    assert owner(export / "f") == (ALICE, TEAM)


@pytest.mark.parametrize("kind", ["uid", "gid"])
def test_without_root_a_map_cannot_leave_out_the_servers_ids(kind, serve, export):
    result = run(*as_user(ALICE), program("ninepind"), "--check", f"--map-{kind}=0:100000:65536",
                 export, status=1)
    assert f"a map that leaves out the server's own {kind} needs root" in result.stderr


def test_squash_decides_who_acts_and_the_map_what_is_shown(serve, export):
    with Talk(serve("--map-uid", "1000:4001", "--map-uid", "7:4002", "--squash", "bob"),
              uid=1000) as client:
        assert client.getattr(client.create("f")).uid == 7
    assert owner(export / "f") == (BOB, USERS)


def test_recorded_owners_stay_in_the_clients_numbers(serve, export):
    (export / "d").mkdir()
    os.chown(export / "d", ALICE, TEAM)
    (export / "d").chmod(0o2755)
    flags = ["--map-owners", "--map-uid", "0:4001", "--map-gid", "50:4500"]
    with Talk(serve(*flags), uid=7) as client:
        fid = client.create("d/f")
        assert (ids(client.stat("d")), ids(client.getattr(fid))) == ((0, 50), (7, 50))
        client.setattr(fid, UID, uid=ALICE)
        client.set_xattr(fid, ACCESS, acl(9, 9))
        assert (client.getattr(fid).uid, client.get_xattr(fid, ACCESS)) == (ALICE, acl(9, 9))
    assert owner(export / "d/f") == (ALICE, TEAM)


@pytest.mark.parametrize("flags, acts_as", [([], BOB), (["--allow=uid:bob"], ALICE)],
                         ids=["untrusted", "trusted"])
def test_only_a_trusted_peer_is_mapped(flags, acts_as, serve, scratch, export):
    server = serve("--map-uid", f"{BOB}:{ALICE}", *flags, listen="tcp")
    ninepin = [*as_user(BOB), shutil.copy(program("ninepin"), scratch)]
    run(*ninepin, "put", server.address, scratch / "group", "f")
    assert owner(export / "f")[0] == acts_as
    assert f"\nuid: {BOB}\n" in run(*ninepin, "stat", server.address, "f").stdout


def test_through_a_shared_mount(serve, mount, export):
    (export / "home").mkdir(0o700)
    os.chown(export / "home", ALICE, USERS)
    make(export / "home/team", 0o060, BOB, TEAM)
    path = mount(serve(*MAPS), "allow_other").path
    assert run("setpriv", "--reuid=1000", "--regid=100", "--groups=50", "sh", "-ec",
               "cd $0/home; echo x >team; touch new; chgrp 50 new; stat -c %u:%g . new team",
               path).stdout.split() == ["1000:100", "1000:50", f"{NOBODY}:50"]
    assert owner(export / "home/new") == (ALICE, TEAM)


def test_the_most_specific_map_replaces_the_others(serve, scratch, export):
    def shown(*flags):
        server = serve("--config", scratch / "conf", *flags, exports=[])
        with Talk(server, aname="a") as a, Talk(server, aname="b") as b:
            return [ids(client.stat(name)) for client in (a, b) for name in ("alice", "bob")]

    make(export / "alice", 0o644, ALICE, TEAM)
    make(export / "bob", 0o644, BOB, TEAM)
    (scratch / "conf").write_text(f"[export a]\npath = {export}\n[export b]\npath = {export}\n"
                                  "map-uid = 1:4002\n[server]\nmap-uid = 1:4001\nmap-gid = 2:4500")
    assert shown() == [(1, 2), (NOBODY, 2), (NOBODY, 2), (1, 2)]
    assert shown("--map-uid=3:4001", "--map-uid=4:4002") == [(3, 2), (4, 2)] * 2


def test_groups_outlast_a_reload_unless_it_maps_to_another_user(serve, scratch, export):
    make(export / "team", 0o060, BOB + 1, TEAM)
    make(export / "bob's", 0o600, BOB)
    (scratch / "conf").write_text(f"[export a]\npath = {export}\nmap-uid = 1000:{ALICE}\n")
    server = serve("--config", scratch / "conf", exports=[])
    with Talk(server, uid=1000) as client:
        server.replace("--reload")
        client.open("team", WRITE)
        (scratch / "conf").write_text(f"[export a]\npath = {export}\nmap-uid = 1000:{BOB}\n")
        server.replace("--reload")
        assert client.stat("bob's").uid == 1000
        client.open("bob's", WRITE)
        assert errno_of(client.open, "team", WRITE) == errno.EACCES


@pytest.mark.parametrize("flags, message", [
    ("--map-uid 1000", "--map-uid 1000: expected CLIENT:HOST or CLIENT:HOST:COUNT"),
    ("--map-gid 1:2,3:4", "--map-gid 1:2,3:4: expected one value"),
    ("--map-uid 0:9:5 --map-uid 4:1", "--map-uid 4:1: an earlier range has one of these ids of the "
                                      "client's"),
    ("--map-gid 0:9:5 --map-gid 7:9", "--map-gid 7:9: an earlier range has one of these ids of the "
                                      "host's"),
    ("--map-uid 1:2 --translate-uid map:3:4:1", "--translate-uid map:3:4:1: a translation keeps"),
    ("--translate-gid 3:4:1", "--translate-gid 3:4:1: expected map, guest, host, "),
    ("--translate-uid forbid-guest:0:1:2", "--translate-uid forbid-guest:0:1:2: expected forbid"),
])
def test_a_bad_map_is_refused(flags, message, export):
    result = run(program("ninepind"), "--check", *flags.split(), export, status=2)
    assert result.stderr.startswith(f"ninepind: {message}")
