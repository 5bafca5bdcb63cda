"""The replay agent's protocol, as a faulty guest would use it."""
import collections
import errno
import os
import struct

import pytest

from guestless import ROOT, entry_of
from processes import hand_over
from relay import Relay
from watching import HARMLESS, REPLAY_GID, REPLAY_NEXT

# As in client/notify/command.h.
REPLAY_ATTACH, COMMAND_SIZE = 0x80083901, 4096
IDLE, CHANGE, DELETE, MOVE, REVALIDATE = range(5)
MAY_WAIT = 4
AGENT = (0, REPLAY_GID)
FATTR_SIZE = 8
Command = collections.namedtuple("Command", "action name new_name")


def open_directory(guest, node=ROOT, ids=AGENT):
    return struct.unpack_from("<Q", guest.call("OPENDIR", node, ids=ids))[0]


def attach(guest, handle, node=ROOT, ids=AGENT, room=8):
    return guest.send("IOCTL", node, handle, REPLAY_ATTACH, room=room, ids=ids).wait()


def command_of(request):
    reply = request.wait()
    assert reply.error is None
    names = reply.body[40:].decode().split("\0")[1::2] or ["", ""]
    return Command(*struct.unpack_from("<24xI", reply.body), *names)


class Agent:
    def __init__(self, guest):
        self.guest, self.handle = guest, open_directory(guest)
        self.token, = struct.unpack("<16xQ", attach(guest, self.handle).body)
        guest.lookup("file")  # so the root is watched

    def ask(self, error=0, flags=MAY_WAIT, token=None, size=COMMAND_SIZE, room=COMMAND_SIZE,
            ids=AGENT):
        last = struct.pack("<Q4xIII", self.token if token is None else token, 15, flags, error)
        return self.guest.send("IOCTL", ROOT, self.handle, REPLAY_NEXT,
                               last.ljust(size, b"\0")[:size], room=room, ids=ids)

    def next(self, **options):
        return command_of(self.ask(**options))

    def error(self, *request, **options):
        return self.guest.error(*request, ids=AGENT, **options)


@pytest.fixture
def path(export):
    (export / "file").write_text("contents")
    (export / "directory").mkdir()
    hand_over(export)
    return export / "file"


@pytest.fixture
def relay(path, scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


def test_only_root_in_the_agents_group_attaches_and_only_at_the_top(guestless, path):
    guest = guestless()
    handle, below = open_directory(guest), guest.lookup("directory").node
    assert attach(guest, handle, ids=(0, 0)).error == "EPERM"
    assert attach(guest, handle, ids=(1000, REPLAY_GID)).error == "EPERM"
    assert attach(guest, open_directory(guest, ids=(0, 0))).error == "EPERM"
    assert attach(guest, open_directory(guest, below), below).error == "EINVAL"
    assert attach(guest, handle, room=7).error == "EINVAL"
    assert guest.error("IOCTL", ROOT, handle, REPLAY_ATTACH + 2, room=8, ids=AGENT) == "ENOTTY"
    assert attach(guest, handle).error is None
    assert attach(guest, open_directory(guest)).error == "EBUSY"


def test_a_malformed_question_does_not_end_the_command(guestless, path):
    agent = Agent(guestless())
    path.unlink()
    assert agent.next() == (DELETE, "file", "")
    for size in 0, 8, COMMAND_SIZE - 1, COMMAND_SIZE + 1:
        assert agent.ask(size=size).wait().error == "ECANCELED"
    assert agent.ask(token=agent.token ^ 1).wait().error == "ECANCELED"
    assert agent.ask(room=COMMAND_SIZE - 1).wait().error == "EINVAL"
    assert agent.ask(ids=(0, 0)).wait().error == "EPERM"
    assert [agent.error(kind, ROOT, "file") for kind in ("LOOKUP", "UNLINK")] == [None, None]
    assert agent.next(flags=0).action == IDLE


def test_results_out_of_turn_are_ignored(guestless, path):
    agent = Agent(guestless())
    assert agent.next(error=errno.EIO, flags=0).action == IDLE
    waiting = agent.ask(error=errno.EIO)
    assert agent.ask().wait().error == "ECANCELED"
    path.rename(path.with_name("new"))
    assert command_of(waiting) == (MOVE, "file", "new")
    assert "inotify" not in agent.guest.daemon.log()


@pytest.mark.parametrize("error", [errno.ELOOP, errno.ETXTBSY, 0xffffffff])
def test_an_event_that_always_fails_gives_way_to_the_next(error, guestless, path):
    agent = Agent(guestless())
    path.rename(path.with_name("new"))
    tries = [MOVE, REVALIDATE] * 3 + [MOVE]
    assert [agent.next(error=error).action for _ in tries] == tries
    assert agent.next(error=error) == (CHANGE, ".", "")
    assert agent.next(flags=0).action == IDLE
    assert agent.guest.daemon.log().count("cannot raise the inotify event for file") == 1


@pytest.mark.parametrize("ending", ["release", "init", "destroy", "reset"])
@pytest.mark.parametrize("has_command", [False, True])
def test_a_token_ends_with_its_directory_or_its_mount(ending, has_command, guestless, path):
    guest = guestless()
    old = Agent(guest)
    waiting = old.ask()
    guest.settle()
    if has_command:
        path.with_name("directory").rename(path.with_name("moved"))
        assert command_of(waiting) == (MOVE, "directory", "moved")
        assert old.error("LOOKUP", ROOT, "directory") is None
    if ending == "release":
        guest.call("RELEASEDIR", ROOT, old.handle)
    else:
        if ending == "reset":
            guest.reset()
        elif ending == "destroy":
            guest.call("DESTROY", ROOT)
        guest.mount()
    if not has_command and ending != "reset":
        assert waiting.wait().error == "ECANCELED"
    assert old.ask().wait().error == "ECANCELED"
    new = Agent(guest)
    assert old.ask().wait().error == "ECANCELED"
    guest.call("RELEASEDIR", ROOT, old.handle)
    path.unlink()
    assert new.next() == (DELETE, "file", "")


@pytest.mark.parametrize("flags", [[], ["--readonly"]])
@pytest.mark.parametrize("state", ["absent", "idle", "creating"])
def test_nothing_off_the_script_reaches_the_server(flags, state, guestless, relay, path):
    guest = guestless("--xattr", *flags, server=relay)
    file = guest.open("file", os.O_RDONLY)
    agent = None if state == "absent" else Agent(guest)
    if state == "creating":
        os.mknod(path.with_name("new"))
        assert agent.next() == (CHANGE, "new", "")
    before = path.stat()
    for error, *request in [
            ("ESTALE", "UNLINK", ROOT, "file"), ("ESTALE", "RMDIR", ROOT, "directory"),
            ("ESTALE", "RENAME", ROOT, ROOT, "file", "new"), ("ENOMEM", "LOOKUP", ROOT, "file"),
            ("EACCES", "MKDIR", ROOT, 0o777, "x"), ("EACCES", "SYMLINK", ROOT, "x", "y"),
            ("EACCES", "MKNOD", ROOT, 0o100666, "x"), ("EACCES", "LINK", ROOT, file.node, "x"),
            ("EACCES", "CREATE", ROOT, os.O_RDWR | os.O_TRUNC, 0o666, "file"),
            ("EACCES", "TMPFILE", ROOT, os.O_RDWR, 0o666, "/"),
            ("EACCES", "REMOVEXATTR", file.node, "user.x"),
            ("EBADF", "FALLOCATE", file.node, file.handle, 0, 100),
            (None, "SETATTR", file.node, FATTR_SIZE),
            (None, "OPEN", file.node, os.O_RDWR | os.O_TRUNC)]:
        assert guest.error(*request, ids=AGENT) == error, request
    for handle in 0, file.handle:
        assert guest.error("WRITE", file.node, handle, 0, 1, data=b"x", ids=AGENT) == "EBADF"
    assert guest.read(file, 0, 100) == b"contents"
    assert not {kind for kinds in relay.requests for kind in kinds} - HARMLESS
    assert (path.stat().st_ctime_ns, path.read_text()) == (before.st_ctime_ns, "contents")


@pytest.mark.parametrize("kind", ["MKDIR", "SYMLINK", "LINK", "CREATE"])
def test_a_stand_in_is_of_no_use_to_others(kind, guestless, relay, path):
    guest = guestless(server=relay)
    agent, file = Agent(guest), guest.lookup("file").node
    os.mknod(path.with_name("new"))
    assert agent.next() == (CHANGE, "new", "")
    arguments = {"SYMLINK": ["new", "target"], "LINK": [file, "new"]}.get(kind, ["new"])
    stand_in = entry_of(guest.call(kind, ROOT, *arguments, ids=AGENT))
    assert (stand_in.name_seconds, stand_in.seconds) == (0, 0)
    assert agent.error(kind, ROOT, *arguments) == "EACCES"
    assert guest.error("OPEN", stand_in.node, os.O_RDWR) == "ESTALE"
    assert guest.lookup("new").node != stand_in.node
    assert not {kind for kinds in relay.requests for kind in kinds} - HARMLESS
