"""The servers and mounts that the benchmarks compare, each a context manager, and their gauges."""
import contextlib
import ctypes
import mmap
import os
import pwd
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Protocol, TypeVar

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))
import processes  # noqa: E402

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
# Multiplies durations and amounts of data.
SCALE = float(os.environ.get("BENCH_SCALE", "1"))
MEMORY = Path(os.environ.get("BENCH_TMPFS", "/dev/shm"))
DISK = Path(os.environ.get("BENCH_DISK", "/var/tmp"))
SERVER_FLAGS = shlex.split(os.environ.get("BENCH_SERVER_FLAGS", ""))
DEVICE_FLAGS = shlex.split(os.environ.get("BENCH_DEVICE_FLAGS", ""))
MOUNT_OPTIONS = os.environ.get("BENCH_MOUNT_OPTIONS", "").split()

AnyDaemon = TypeVar("AnyDaemon", bound=processes.Daemon)


class Mounted(Protocol):
    path: Path

    def log(self) -> str: ...


# Reaches an export, with so many seconds added to a round trip.
Way = Callable[[Path, float], contextlib.AbstractContextManager[Mounted]]


def run(*command: object) -> str:
    return processes.run(*command).stdout


def size_name(size: int) -> str:
    return f"{size // MIB}M" if size >= MIB else f"{size // KIB}K" if size >= KIB else str(size)


def file_system(path: Path) -> str:
    return run("findmnt", "-no", "FSTYPE", "--target", path).split()[-1]


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def memory(pid: int, field: str = "VmRSS") -> int:
    """Resident bytes; VmHWM is their peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * KIB


def touch_free_memory() -> None:
    """A hypervisor may have taken back the guest's free pages, and then whoever touches one first
    pays for it. The kernel hands out next the pages that this frees."""
    size = min(round(2 * GIB * SCALE), os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE // 2)
    mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def hand_over(path: Path) -> None:
    """ninepind runs with its defaults, which make root nobody; so root's files must be nobody's."""
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        run("chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", path)


@contextlib.contextmanager
def workplace(parent: Path) -> Iterator[Path]:
    """An empty directory to export. The daemons keep their own files beside it."""
    scratch = Path(tempfile.mkdtemp(prefix="ninepin-", dir=parent))
    try:
        scratch.chmod(0o755)
        (scratch / "export").mkdir()
        hand_over(scratch / "export")
        yield scratch / "export"
    finally:
        run("rm", "-rf", "--one-file-system", scratch)


@contextlib.contextmanager
def running(daemon: AnyDaemon) -> Iterator[AnyDaemon]:
    daemon.start()
    try:
        yield daemon
    finally:
        daemon.stop()


def ninepind(export: Path, *flags: str, listen: str = "tcp") -> processes.Server:
    return processes.Server(export.parent, [export], [*SERVER_FLAGS, *flags], listen=listen)


def diod(export: Path) -> processes.Diod:
    return processes.Diod(export.parent, export)


class Floor(processes.Daemon):
    clean_exits = (-signal.SIGTERM,)
    aname = ""

    def __init__(self, export: Path) -> None:
        super().__init__(export.parent)

    def start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = "%s:%d" % listener.getsockname()
            self.launch([processes.program("t/bench/floor")], lambda: True, stdin=listener)


class DebianVirtiofsd(processes.Daemon):
    """The one that comes with QEMU. It needs root."""

    def __init__(self, export: Path) -> None:
        super().__init__(export.parent)
        self.socket = self.home / "socket"
        self.command = [processes.tool("/usr/lib/qemu/virtiofsd"), f"--socket-path={self.socket}",
                        "-o", f"source={export},cache=auto,sandbox=chroot"]

    def start(self) -> None:
        self.launch(self.command, lambda: "Waiting for vhost-user socket" in self.log())


class PeerMount(processes.Mount):
    """Another FUSE daemon, whose command takes -f and the mount point last."""
    clean_exits = range(256)  # they differ in what SIGTERM makes them return

    def __init__(self, export: Path, *command: object) -> None:
        super().__init__(export.parent, SimpleNamespace(address="", aname=""))
        self.command = [*command, "-f", self.path]

    def start(self) -> None:
        super().start()
        self.path.stat()  # sshfs mounts before it connects


@contextlib.contextmanager
def one_connection(start: Callable[[socket.socket], subprocess.Popen[bytes]]) -> Iterator[str]:
    """An address whose first connection is given to a new process."""
    children = []
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        with contextlib.suppress(OSError), listener, listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            children.append(start(peer))

    address = "%s:%d" % listener.getsockname()
    thread = threading.Thread(target=accept)
    thread.start()
    try:
        yield address
    finally:
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
        thread.join()
        for child in children:
            child.kill()
            child.wait()


def delayed(address: str, round_trip: float) -> contextlib.AbstractContextManager[str]:
    """The same server, that many seconds farther away."""
    def start(peer: socket.socket) -> subprocess.Popen[bytes]:
        with processes.connect(address) as server:
            command = [processes.program("t/bench/relay"), str(round(round_trip / 2 * 1e6))]
            return subprocess.Popen(command, stdin=peer, stdout=server)
    return one_connection(start) if round_trip else contextlib.nullcontext(address)


def mount(export: Path, address: str, options: Sequence[str] = ()) -> processes.Mount:
    server = SimpleNamespace(address=address, aname="")
    return processes.Mount(export.parent, server, [*MOUNT_OPTIONS, *options])


def relay_rate(size: int, round_trip: float) -> float:
    """The bytes a second that the relay carries one way, between two ends that do nothing else."""
    def discard(peer: socket.socket) -> subprocess.Popen[bytes]:
        # It stays to the end, since the relay drops what it holds when either side closes.
        script = (f"dd of=/dev/null bs=1M count={size // MIB} iflag=fullblock status=none; "
                  "echo; exec cat")
        return subprocess.Popen(["sh", "-c", script], stdin=peer, stdout=peer)

    with one_connection(discard) as sink, delayed(sink, round_trip) as address, \
            processes.connect(address) as sender:
        block = bytes(MIB)
        touch_free_memory()
        start = time.monotonic()
        for _ in range(size // MIB):
            sender.sendall(block)
        assert sender.recv(1) == b"\n"
        return size / (time.monotonic() - start)


@contextlib.contextmanager
def through_ninepin(cache: str, export: Path, delay: float) -> Iterator[Mounted]:
    with running(ninepind(export)) as server, delayed(server.address, delay) as address:
        with running(mount(export, address, [f"cache={cache}"])) as mounted:
            yield mounted


@contextlib.contextmanager
def through_sshfs(export: Path, delay: float) -> Iterator[Mounted]:
    sftp_server = processes.tool("/usr/lib/openssh/sftp-server")
    with one_connection(lambda peer: subprocess.Popen([sftp_server], stdin=peer, stdout=peer)) \
            as direct, delayed(direct, delay) as address:
        host, port = address.split(":")
        command = [processes.tool("sshfs"), "-o", f"directport={port}", f"{host}:{export}"]
        with running(PeerMount(export, *command)) as mounted:
            yield mounted


@contextlib.contextmanager
def through_bindfs(export: Path, _delay: float) -> Iterator[Mounted]:
    command = [processes.tool("bindfs"), "--no-allow-other", export]
    with running(PeerMount(export, *command)) as mounted:
        yield mounted


@contextlib.contextmanager
def locally(export: Path, _delay: float) -> Iterator[Mounted]:
    yield SimpleNamespace(path=export, log=lambda: "")
