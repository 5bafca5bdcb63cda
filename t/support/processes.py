"""Runs the programs and their peers, each as a context manager that leaves nothing behind."""
import contextlib
import os
import pathlib
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time

import pytest

SOURCE = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("NINEPIN_BUILD", SOURCE / "build")).resolve()
SANITIZER = os.environ.get("NINEPIN_SANITIZER", "")
# The sanitizers make system calls that the server's sandbox forbids.
SANDBOX_FLAGS = ["--no-sandbox"] if SANITIZER else []
NOBODY = 65534
# The uid and gid with which a default server acts for the tests.
SERVED = (NOBODY, NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())


def program(name):
    return str(BUILD / name)


def preloading(scratch, name):
    """An environment that preloads a library of the build. It names a copy, because LD_PRELOAD
    cannot hold a path with a space or a colon."""
    return {**os.environ, "LD_PRELOAD": shutil.copy(program(name), scratch)}


def tool(name):
    """The path of a peer or tool. Skips the test if there is none."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if not path:
        pytest.skip(f"needs {name}")
    return path


def with_every_package(scratch):
    """An environment in which ./quickstart misses no package, and so installs nothing. The names
    that it asks about are noted in scratch/asked. scratch/bin leads the PATH."""
    query = scratch / "bin/dpkg-query"
    query.parent.mkdir()
    query.write_text('#!/bin/sh\necho "$3" >>"${0%/*}/../asked"\nprintf "ii "\n')
    query.chmod(0o755)
    return {**os.environ, "PATH": f"{query.parent}:{os.environ['PATH']}"}


def run(*command, status=0, timeout=300, **options):
    """Runs a command and checks its exit status, unless that is None."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            errors="surrogateescape", timeout=timeout, **options)
    assert status in (None, result.returncode), \
        f"{command} exited with {result.returncode}\n{result.stdout}{result.stderr}"
    return result


def hand_over(*paths):
    """Gives trees that a test has made on the host to the user that a default server acts as.

    Like any chown, this clears setuid bits and is reported as a change."""
    if os.geteuid() == 0:
        for top in paths:
            for path in [top, *top.rglob("*")]:
                os.lchown(path, NOBODY, NOBODY)


def wait_for(condition, what, seconds=30):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.005)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def connect(address):
    """A socket connected to a unix or TCP address."""
    if address.startswith(("unix:", "/")):
        peer = socket.socket(socket.AF_UNIX)
        try:
            peer.connect(address.removeprefix("unix:"))
        except OSError:
            peer.close()
            raise
        return peer
    host, _, port = address.rpartition(":")
    peer = socket.create_connection((host.strip("[]"), int(port)))
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return peer


def is_mounted(path):
    with open("/proc/self/mountinfo", errors="surrogateescape") as table:
        return any(line.split()[4] == str(path) for line in table)


def children(pid):
    """Those that the process's first thread has started, oldest first."""
    try:
        listed = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [int(word) for word in listed.split()]


def thread_states(pid):
    """The letters of /proc/PID/stat for all its threads. Empty once it has gone."""
    states = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                text = pathlib.Path(f"/proc/{pid}/task/{thread}/stat").read_text()
                states.add(text.rpartition(") ")[2][0])
    return states


def has_ended(pid):
    return thread_states(pid) <= {"Z", "X"}


class Daemon:
    """A background process with its output in a file. It must end with status 0 on SIGTERM."""
    clean_exits = (0,)

    def __init__(self, scratch):
        self.home = pathlib.Path(tempfile.mkdtemp(dir=scratch, prefix="run-"))
        self.home.chmod(0o777)
        self.process = None

    def launch(self, command, ready, **options):
        with open(self.home / "log", "wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            self.process = subprocess.Popen([str(word) for word in command], **options)
        try:
            wait_for(lambda: ready() or self.process.poll() is not None, f"{command[0]} to start")
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.kill()
            raise

    @property
    def pid(self):
        return self.process.pid

    def log(self):
        return (self.home / "log").read_text(errors="replace")

    def freeze(self):
        """Starts no process, whose closing of our descriptors would flush them."""
        pid = self.pid
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: thread_states(pid) == {"T"}, "the process to stop")

    def thaw(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def stop(self):
        if not self.process:
            return
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            status = self.process.wait(30)
        finally:
            self.kill()
        assert status in self.clean_exits, self.log()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        print(self.log()[-4000:])


class Server(Daemon):
    """ninepind. `listen` is "unix", "tcp" or an address; start() after kill() keeps the address.

    squash_root=False is --no-root-squash, for tests that need root's powers. `prefix` is a command
    to run it under, such as setpriv, and further options go to Popen."""
    aname = ""

    def __init__(self, scratch, exports, flags=(), listen="unix", squash_root=True, prefix=(),
                 **options):
        super().__init__(scratch)
        shorthands = {"unix": f"unix:{self.home}/socket", "tcp": "127.0.0.1:0"}
        self.address = shorthands.get(listen, listen)
        self.command = [*prefix, program("ninepind"), *SANDBOX_FLAGS, *flags, *exports]
        if not squash_root:
            self.command.append("--no-root-squash")
        self.options = options

    def start(self):
        self.launch([*self.command, "--listen", self.address],
                    lambda: "ninepind: ready\n" in self.log(), **self.options)
        self.address = re.findall(r"listening on (.+)", self.log())[-1]

    def servers(self):
        """The children of the monitor, oldest first. A server that does not listen has none."""
        return children(self.process.pid) if "listening on" in self.log() else []

    @property
    def pid(self):
        """Of the process that serves. The one that was started, to signal, is process.pid."""
        return [self.process.pid, *self.servers()][-1]

    def stop(self):
        """A replaced server's exit status, which a sanitizer may set, shows only in the log."""
        was_running = self.process
        super().stop()
        assert not was_running or "has ended badly" not in self.log(), self.log()

    def replace(self, request="--upgrade", status=0):
        """Has it hand over, or with "--reload" reload, and waits for the outcome."""
        return run(program("ninepind"), request, self.process.pid, status=status)

    def kill(self):
        servers = self.servers()
        super().kill()
        wait_for(lambda: all(map(has_ended, servers)), "the servers to die with their monitor")


class Diod(Daemon):
    """Debian's diod on loopback TCP."""

    def __init__(self, scratch, export):
        super().__init__(scratch)
        self.address = f"127.0.0.1:{free_port()}"
        self.aname = str(export)

    def listening(self):
        try:
            connect(self.address).close()
            return True
        except ConnectionRefusedError:
            return False

    def start(self):
        self.launch([tool("diod"), "-f", "-n", "-N", "-c", "/dev/null", "-L", "stderr",
                     "-l", self.address, "-e", self.aname], self.listening)

    def stop(self):
        """On SIGTERM diod now and then crashes."""
        if self.process:
            self.kill()


class Mount(Daemon):
    """ninepin-mount in the foreground, on `path`. `server` has an address and an aname."""

    def __init__(self, scratch, server, options=()):
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            pytest.skip("needs /dev/fuse")
        super().__init__(scratch)
        self.path = self.home / "mnt"
        self.path.mkdir()
        options = [f"aname={server.aname}", *options] if server.aname else options
        self.command = [program("ninepin-mount"), "-f", server.address, self.path]
        self.command += ["-o", ",".join(options)] if options else []

    def start(self):
        self.launch(self.command, lambda: is_mounted(self.path))

    def stop(self):
        try:
            super().stop()
        finally:
            if is_mounted(self.path):
                run("fusermount3", "-u", "-z", self.path)
