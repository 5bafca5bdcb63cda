"""File systems that fail or hang, and ways to see what that costs a server."""
import contextlib
import fcntl
import json
import os
import pathlib
import re

import pytest

import processes
import wire
from processes import run, wait_for

MIB = 1 << 20
READ_LOCK, WRITE_LOCK, UNLOCK = range(3)
# With one CPU the server has one loop, which every connection must share.
ONE_CPU = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


class Faulty(processes.Daemon):
    """Shows the directory `store` at `path`; see faulty.c."""

    def __init__(self, scratch, path):
        if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
            pytest.skip("needs root and /dev/fuse")
        super().__init__(scratch)
        self.path, self.store = path, self.home / "store"
        self.path.mkdir(exist_ok=True)
        self.store.mkdir()

    def start(self):
        self.launch([processes.program("t/support/faulty"), self.store, self.path],
                    lambda: processes.is_mounted(self.path))

    def stop(self):
        self.kill()
        run("umount", "--lazy", "--no-canonicalize", self.path)

    def fail(self, operation, error, past=0):
        (self.store / f".{operation}").symlink_to(f"{error} {past}")

    def mend(self, operation):
        (self.store / f".{operation}").unlink()


def mount_tmpfs(cleanup, path, size):
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "none", path)
    cleanup.callback(run, "umount", "--lazy", path)


@contextlib.contextmanager
def stopped(daemon):
    daemon.freeze()
    try:
        yield
    finally:
        daemon.thaw()


def figure(server, name):
    """A number from /proc/PID/status; sizes in bytes."""
    text = pathlib.Path(f"/proc/{server.pid}/status").read_text()
    number, unit = re.search(rf"^{name}:\s+(\d+)( kB)?", text, re.MULTILINE).groups()
    return int(number) * (1024 if unit else 1)


def descriptors(server):
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def status_of(server):
    with wire.Client(processes.connect(server.address), wire.DIALECT) as asker:
        return json.loads(asker.status(MIB).data)


def watches(server):
    """Its clients' inotify watches. That on an export's parent is for IN_DELETE | IN_MOVE alone."""
    found = []
    for path in pathlib.Path(f"/proc/{server.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found += re.findall(r"^inotify wd:.* mask:(\w+) ", path.read_text(), re.MULTILINE)
    return len(found) - found.count("2c0")


def clients(server):
    """What Tstatus says of every other connection, oldest first."""
    return sorted(status_of(server)["clients"], key=lambda client: client["id"])[:-1]


def await_nothing_left(server, descriptors_before):
    wait_for(lambda: not clients(server), "the connections to end")
    wait_for(lambda: descriptors(server) <= descriptors_before, "the descriptors to be closed")


def await_log(server, words):
    wait_for(lambda: words in server.log(), f"the log to say {words!r}")


def is_unlocked(path):
    with open(path, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def send_all(client, requests, first_tag=1):
    """Each request is ("Twalk", fid, ...). They go out together, with tags that count up."""
    client.socket.sendall(b"".join(wire.encode(kind, tag, *values)
                                   for tag, (kind, *values) in enumerate(requests, first_tag)))


def receive_all(client, count):
    """Replies in the order of their tags."""
    return sorted((client.receive() for _ in range(count)), key=lambda reply: reply.tag)


def pipeline(client, requests, depth=500):
    """The replies to requests that do not depend on each other."""
    requests, replies = list(requests), []
    for start in range(0, len(requests), depth):
        batch = requests[start:start + depth]
        send_all(client, batch)
        replies += receive_all(client, len(batch))
    return replies


def chain_of(*steps):
    data = b"".join(wire.encode(kind, 0, *values) for kind, *values in steps)
    return "Tchain", wire.NONUNAME, 0, [], data
