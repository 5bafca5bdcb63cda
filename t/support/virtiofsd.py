"""Runs ninepin-virtiofsd."""
import collections
import contextlib
import os
import pathlib
import struct

from processes import SANDBOX_FLAGS, Daemon, connect, program

Process = collections.namedtuple("Process", "pid state parent group")


def all_processes():
    for path in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state, parent, group = (path / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            yield Process(int(path.name), state.decode(), int(parent), int(group))


def children_of(pid):
    return [process for process in all_processes() if process.parent == pid]


def check_serves(path):
    """Connects as a front end, and checks the answer to GET_FEATURES. Returns the connection."""
    get_features, version, reply, version_1 = 1, 1, 4, 1 << 32
    front_end = connect(str(path))
    front_end.settimeout(60)
    front_end.sendall(struct.pack("=III", get_features, version, 0))
    answer = b""
    while len(answer) < 20:
        more = front_end.recv(20 - len(answer))
        assert more, "the back end hung up"
        answer += more
    *header, features = struct.unpack("=IIIQ", answer)
    assert header == [get_features, version | reply, 8] and features & version_1
    return front_end


def family(pid):
    """The pids of a process and of all its descendants."""
    return [pid, *(member for child in children_of(pid) for member in family(child.pid))]


class Virtiofsd(Daemon):
    """ninepin-virtiofsd, listening on `socket`. It serves one connection and then exits.

    `source` is a directory, or a server with an address and an aname. `prefix` is a command to run
    it under, such as setpriv, and further options go to Popen."""

    def __init__(self, scratch, source, flags=(), prefix=(), socket=None, **options):
        super().__init__(scratch)
        self.socket = socket or self.home / "socket"
        if isinstance(source, (str, os.PathLike)):
            served = ["--shared-dir", source]
        else:
            served = ["--server", source.address, "--aname", source.aname]
        self.command = [*prefix, program("ninepin-virtiofsd"), "--socket-path", self.socket,
                        *served, *flags, *SANDBOX_FLAGS]
        self.options = options

    def start(self):
        self.launch(self.command, lambda: "virtiofsd: ready\n" in self.log(),
                    **self.options)

    @property
    def helper_pid(self):
        """The process outside the sandbox."""
        [helper] = children_of(self.pid)
        return helper.pid

    @property
    def server_pid(self):
        """The private ninepind, or None while there is none.

        The helper also adopts the child of a killed one, which stays in the old process group."""
        return next((child.pid for child in children_of(self.helper_pid)
                     if child.state != "Z" and child.group == child.pid), None)

    def server_arguments(self):
        return pathlib.Path(f"/proc/{self.server_pid}/cmdline").read_text().split("\0")[1:-1]

    def server_directory(self):
        return pathlib.Path(f"/proc/{self.server_pid}/cwd").readlink()
