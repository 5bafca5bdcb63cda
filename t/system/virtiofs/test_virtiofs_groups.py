"""A guest's user, of whose groups the device is told only the first."""
import os
import struct

import pytest

import wire
from guestless import INIT_FLAGS, ROOT
from host_files import with_accounts
from processes import NOBODY
from relay import Relay

TEAM, OTHER_TEAM = 4500, 4600
# The owner may do everything, and the group and others may read and execute.
SETXATTR_EXT = 1 << 29
ACL = struct.pack("<I" + "HHi" * 3, 2, 1, 7, -1, 4, 5, -1, 0x20, 5, -1)


@pytest.fixture
def server(root, serve, scratch):
    """Its host has the guest's user in the team."""
    (scratch / "passwd").write_text(f"user:x:{NOBODY}:{NOBODY}::/:\n")
    (scratch / "group").write_text(f"team:x:{TEAM}:user\n")
    return serve(prefix=with_accounts(scratch))


def make(path, mode, uid, gid):
    path.touch()
    os.chown(path, uid, gid)
    path.chmod(mode)


@pytest.mark.parametrize("offer, error", [(None, None), (wire.DIALECT, "EACCES")],
                         ids=["with the feature", "without"])
def test_the_hosts_groups_count(offer, error, server, guestless, scratch, export, cleanup):
    make(export / "ours", 0o060, 0, TEAM)
    make(export / "theirs", 0o060, 0, OTHER_TEAM)
    guest = guestless(server=cleanup.enter_context(Relay(scratch, server, offer=offer)))
    assert guest.error("OPEN", guest.lookup("ours").node, os.O_RDWR) == error
    assert guest.error("OPEN", guest.lookup("theirs").node, os.O_RDWR) == "EACCES"


def test_a_file_is_reopened_with_them(server, guestless, scratch, export, cleanup):
    make(export / "f", 0o060, 0, TEAM)
    relay = cleanup.enter_context(Relay(scratch, server))
    guest = guestless(server=relay)
    file = guest.open("f")
    relay.cut()
    guest.call("FSYNC", file.node, file.handle)
    assert relay.connections == 2


@pytest.mark.parametrize("mode, gid, error", [
    (0o666, TEAM, None), (0o606, TEAM, "ESTALE"), (0o660, TEAM, "ESTALE"), (0o660, NOBODY, None)])
def test_create_leaves_it_to_the_guest_if_groups_decide(mode, gid, error, root, serve, guestless,
                                                        export):
    guest = guestless(server=serve(squash_root=False))
    make(export / "f", mode, 0, gid)
    assert guest.error("CREATE", ROOT, os.O_RDWR | os.O_CREAT, 0o100644, "f") == error


@pytest.mark.parametrize("gid, mode", [(NOBODY, 0o2755), (TEAM, 0o755)])
def test_an_acl_keeps_setgid_only_for_a_known_member(gid, mode, root, serve, guestless, export):
    make(export / "f", 0o2700, NOBODY, gid)
    guest = guestless("--posix-acl", server=serve(squash_root=False))
    guest.mount(INIT_FLAGS & ~SETXATTR_EXT)
    guest.call("SETXATTR", guest.lookup("f").node, len(ACL), 0, "system.posix_acl_access", ACL)
    assert (export / "f").stat().st_mode & 0o7777 == mode


@pytest.mark.parametrize("kills_setgid, mode", [(0, 0o2755), (1, 0o755)])
def test_an_acl_keeps_setgid_if_the_guest_says_so(kills_setgid, mode, root, guestless, export):
    make(export / "f", 0o2700, NOBODY, TEAM)
    guest = guestless("--posix-acl")
    guest.call("SETXATTR", guest.lookup("f").node, len(ACL), 0, struct.pack("<I4x", kills_setgid),
               "system.posix_acl_access", ACL)
    assert (export / "f").stat().st_mode & 0o7777 == mode
