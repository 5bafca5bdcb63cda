"""Boots a Debian kernel under QEMU's emulation, with the host's /usr and a closed network."""
import json
import os
import pathlib
import select
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Self

KERNELS = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache",
                       "ninepin/kernels")
SERIES = ["6.1", "6.12"]
# The guest reaches its first server at this address and port, the next at the following port.
HOST, FIRST_PORT = "10.0.2.100", 564
# The timer check fails now and then on a busy host.
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off"
# A vhost-user back end works in the guest's memory, so QEMU must share it.
SHARED_MEMORY = ["-object", "memory-backend-memfd,id=mem,size=1G,share=on",
                 "-machine", "memory-backend=mem"]


def lacking(series: str) -> str | None:
    """What this machine lacks for a guest, if anything."""
    if os.uname().machine != "x86_64":
        return "an x86-64 host"
    if not (KERNELS / f"{series}.modules").exists():
        return f"kernel {series}, from t/support/fetch-kernels"
    return next((name for name in ("qemu-system-x86_64", "busybox", "cpio")
                 if not shutil.which(name)), None)


def virtiofs_devices(sockets: Mapping[str, object]) -> list[str]:
    """QEMU's arguments for a device for each tag, given the socket of its back end."""
    return [word for tag, path in sockets.items() for word in (
        "-chardev", f"socket,id={tag},path={path}",
        "-device", f"vhost-user-fs-pci,chardev={tag},tag={tag},queue-size=1024")]


class Emulator:
    """QEMU, with no kernel or disk yet. The guest has `io` as the 9P share of that name, and runs
    the scripts there that are named on its second serial port."""

    def __init__(self, scratch: pathlib.Path) -> None:
        self.home = pathlib.Path(tempfile.mkdtemp(dir=scratch, prefix="guest-"))
        self.jobs = 0
        self.io = self.home / "io"
        self.io.mkdir()
        self.command = [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "1024", "-nodefaults",
            "-display", "none", "-no-reboot", "-serial", f"file:{self.home}/console",
            "-serial", "stdio", "-qmp", f"unix:{self.home}/qmp,server=on,wait=off",
            "-virtfs", f"local,mount_tag=io,path={self.io},security_model=none"]

    def __enter__(self) -> Self:
        with open(self.home / "log", "wb") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE,
                                            stdout=subprocess.PIPE, stderr=log, text=True)
        try:
            self.await_status(300)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def await_status(self, seconds: float) -> int:
        assert self.process.stdout
        ready = select.select([self.process.stdout], [], [], seconds)[0]
        if ready and (line := self.process.stdout.readline()):
            return int(line)
        self.process.kill()
        logs = [path.read_text(errors="replace")[-4000:]
                for path in (self.home / "log", self.home / "console") if path.exists()]
        raise RuntimeError("\n".join(["the guest does not answer", *logs]))

    def send(self, script: str) -> None:
        assert self.process.stdin
        self.jobs += 1
        (self.io / str(self.jobs)).write_text(script)
        print(self.jobs, file=self.process.stdin, flush=True)

    def run(self, script: str, status: int = 0, seconds: float = 300) -> str:
        """Runs a script under bash -euo pipefail, checks its exit status and returns its output."""
        self.send(script)
        got = self.await_status(seconds)
        output = (self.io / f"{self.jobs}.out").read_text(errors="replace")
        if got != status:
            raise RuntimeError(f"exit status {got} from\n{script}\n{output}")
        return output

    def control(self, command: str, **arguments: str) -> None:
        """Has QEMU carry out a command of its machine protocol (QMP), such as stop or cont."""
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile() as replies:
            monitor.settimeout(60)
            monitor.connect(str(self.home / "qmp"))
            for request in ({"execute": "qmp_capabilities"},
                            {"execute": command, "arguments": arguments}):
                monitor.sendall(json.dumps(request).encode())
                reply = next(message for message in map(json.loads, replies)
                             if "return" in message or "error" in message)
                if "error" in reply:
                    raise RuntimeError(f"{command}: {reply['error']}")

    def reset(self) -> None:
        """Presses the reset button, so nothing is unmounted, and waits for the new boot."""
        self.control("set-action", reboot="reset")
        self.control("system_reset")
        self.await_status(300)
        self.control("set-action", reboot="shutdown")


class Guest(Emulator):
    """`servers` are loopback TCP addresses, each good for one connection. QEMU makes it as it
    starts. `shares` maps a tag to the options of a share that QEMU serves itself. `arguments`
    are further ones for QEMU."""

    def __init__(self, scratch: pathlib.Path, series: str, build: pathlib.Path,
                 servers: Sequence[str] = (), shares: Mapping[str, str] = {},
                 arguments: Sequence[str] = ()) -> None:
        super().__init__(scratch)
        self.series = series
        forwards = "".join(f",guestfwd=tcp:{HOST}:{port}-tcp:{address},,nodelay=on"
                           for port, address in enumerate(servers, FIRST_PORT))
        self.command += [
            "-kernel", f"{KERNELS}/{series}/vmlinuz", "-initrd", f"{self.home}/initrd",
            "-append", KERNEL_ARGUMENTS, "-netdev", f"user,id=net,restrict=on{forwards}",
            "-device", "virtio-net-pci,netdev=net,romfile=", *arguments]
        borrowed = "security_model=none,readonly=on,multidevs=remap"
        escaped = str(build).replace(",", ",,")
        for tag, options in {"usr": f"path=/usr,{borrowed}", "build": f"path={escaped},{borrowed}",
                             **shares}.items():
            self.command += ["-virtfs", f"local,mount_tag={tag},{options}"]
        self.make_initrd()

    def make_initrd(self) -> None:
        top = self.home / "root"
        shutil.copytree(KERNELS / self.series, top / "modules",
                        ignore=shutil.ignore_patterns("vmlinuz"))
        shutil.copy(shutil.which("busybox") or "busybox", top)
        shutil.copy(pathlib.Path(__file__).with_name("guest-init"), top / "init")
        subprocess.run("find . | cpio --quiet -o -H newc -R 0:0 >../initrd", shell=True, cwd=top,
                       check=True)
