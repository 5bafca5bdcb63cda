"""One emulated guest, and two comparisons in it.

virtio-fs: ninepin-virtiofsd against Debian's virtiofsd and QEMU's own 9P server.
9P: the guest's 9P client against ninepind and diod, over TCP through QEMU's user networking, and
against QEMU's own server, over virtio.

The guest spends most of the time itself, so the rates are a rough guide. Under KVM the host's CPU
time decides, so that is shown too. Each server has its own copy of the files, and every sample
starts with none of them in the guest's caches."""
import contextlib
import dataclasses
import functools
import os
import pathlib
import sys
import time
from collections.abc import Sequence

import report
import rig
from rig import processes  # which also puts t/support on the path

import qemu
from virtiofsd import Virtiofsd, family

SERIES = "6.12"
OPTIONS = "version=9p2000.L,access=client,uname=root,cache=mmap"
IDLE_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Work:
    units: int
    command: str
    before: str = ""
    target: float = 1  # the least rate of ninepin-virtiofsd, as a multiple of virtiofsd's


@dataclasses.dataclass(frozen=True)
class Sample:
    rate: float
    cpu: float  # of the server's processes on the host, in milliseconds


@dataclasses.dataclass(frozen=True)
class Amounts:
    megabytes: int
    reads: int
    files: int

    def fill(self, top: pathlib.Path) -> None:
        for index in range(self.files):
            path = top / f"tree/{index // 20}/{index}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"x" * (index % 100 * 150))
        (top / "large").write_bytes(b"x" * (self.megabytes << 20))

    def rows(self) -> dict[str, Work]:
        read = "dd if=large of=/dev/null status=none"
        write = f"dd if=/dev/zero of=new bs=1M count={self.megabytes} conv=fsync status=none"
        return {
            "write, MiB/s": Work(self.megabytes, write, "rm -f new", target=1.5),
            "read, MiB/s": Work(self.megabytes, f"{read} bs=1M"),
            "4 KiB reads/s": Work(self.reads, f"{read} bs=4k count={self.reads} iflag=direct"),
            "tar x, files/s": Work(self.files, "tar -C out -xf /tmp/tree.tar",
                                   "rm -rf out; mkdir out"),
            "tar c, files/s": Work(self.files, "tar -cf /tmp/copy.tar tree"),
            "ls -lR, files/s": Work(self.files, "ls -lnR tree >/dev/null"),
        }


def scaled(*amounts: int) -> Amounts:
    return Amounts(*(max(1, round(amount * rig.SCALE)) for amount in amounts))


# TCP is several times slower, so it is given less to do.
AMOUNTS = {"virtio-fs": scaled(128, 4000, 500), "9P": scaled(16, 1000, 100)}


class Bench:
    """The guest, with each server mounted on /mnt/NAME. All of it ends with `stack`."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.exports = {name: stack.enter_context(rig.workplace(rig.MEMORY))
                        for name in ("ours", "virtiofsd", "qemu", "ninepind", "diod")}
        ours, virtiofsd, shared, ninepind, diod = self.exports.values()
        self.daemons = {name: stack.enter_context(rig.running(daemon)) for name, daemon in {
            "ours": Virtiofsd(ours.parent, ours, rig.DEVICE_FLAGS),
            "virtiofsd": rig.DebianVirtiofsd(virtiofsd),
            "ninepind": rig.ninepind(ninepind, "--handshake-timeout", "0", "--no-root-squash"),
            "diod": rig.diod(diod)}.items()}
        devices = qemu.virtiofs_devices({name: self.daemons[name].socket
                                         for name in ("ours", "virtiofsd")})
        self.guest = stack.enter_context(qemu.Guest(
            shared.parent, SERIES, processes.BUILD,
            [self.daemons[name].address for name in ("ninepind", "diod")],
            {"qemu": f"path={shared},security_model=none"}, [*qemu.SHARED_MEMORY, *devices]))
        tcp = f"{OPTIONS},trans=tcp,msize=1048576"
        self.guest.run(f"""cd /mnt; mkdir {' '.join(self.exports)}
            mount -t virtiofs ours ours
            mount -t virtiofs virtiofsd virtiofsd
            mount -t 9p qemu qemu -o {OPTIONS},trans=virtio,msize=512000
            mount -t 9p {qemu.HOST} ninepind -o {tcp},aname={ninepind},port={qemu.FIRST_PORT}
            mount -t 9p {qemu.HOST} diod -o {tcp},aname={diod},port={qemu.FIRST_PORT + 1}""")

    def prepare(self, kind: str, servers: Sequence[str]) -> None:
        for server in servers:
            AMOUNTS[kind].fill(self.exports[server] / kind)
        # The guest also loads the programs, so that the first sample does not. Its clock is up to
        # a second behind the host's, and tar x would warn of times in the future.
        self.guest.run(f"cd /mnt/qemu/{kind}; tar --mtime=yesterday -cf /tmp/tree.tar tree\n"
                       "ls -ln; dd status=none")

    def cpu(self, server: str) -> float:
        """In milliseconds. QEMU's own server cannot be told from the emulation."""
        pids = family(self.daemons[server].pid) if server in self.daemons else []
        return sum(map(rig.cpu_seconds, pids)) * 1e3

    def measure(self, kind: str, server: str, work: Work) -> Sample:
        enter = f"cd /mnt/{server}/{kind}"
        # A remount drops the dentries of that mount alone, and with them its inodes and pages.
        self.guest.run(f"{enter}\n{work.before}\nmount --options-mode ignore -o remount ..")
        before = self.cpu(server)
        start, *printed, end = self.guest.run(f"{enter}\necho $EPOCHREALTIME\n{work.command}\n"
                                              "echo $EPOCHREALTIME").splitlines()
        if printed:
            raise RuntimeError("\n".join([f"on {server}, {work.command} printed:", *printed]))
        return Sample(work.units / (float(end) - float(start)), self.cpu(server) - before)

    def take_turns(self, kind: str, servers: Sequence[str], work: Work) -> list[list[Sample]]:
        return list(report.alternate({server: functools.partial(self.measure, kind, server, work)
                                      for server in servers}).values())

    def idle_cpu(self, servers: Sequence[str]) -> list[float]:
        time.sleep(IDLE_SECONDS)  # for what the last row left to be done
        before = [self.cpu(server) for server in servers]
        time.sleep(IDLE_SECONDS)
        return [self.cpu(server) - start for server, start in zip(servers, before)]


def ceiling(value: float, most: float) -> str:
    """A figure beside the most that it should be."""
    return f"{value:6.2f} {most:<3g} {'met' if value <= most else 'MISSED'}"


def compare_virtiofs(bench: Bench, rows: dict[str, Work]) -> None:
    servers = ["ours", "virtiofsd", "qemu"]
    bench.prepare("virtio-fs", servers)
    table = report.Table(f"Linux {SERIES} guest, emulated, virtio-fs: median and spread", {
        "work": -15, "ninepin": 9, "virtiofsd": 9, "QEMU 9P": 9, "/virtiofsd, least": -17,
        "/QEMU, least": -12})
    costs = {}
    for name, work in rows.items():
        samples = bench.take_turns("virtio-fs", servers, work)
        ours, virtiofsd, ninep = ([sample.rate for sample in runs] for runs in samples)
        table.row(name, *map(report.summary, (ours, virtiofsd, ninep)),
                  report.verdict(report.ratio(ours, virtiofsd), work.target),
                  report.verdict(report.ratio(ours, ninep), 1))
        costs[name] = [[sample.cpu for sample in runs] for runs in samples[:2]]
    table = report.Table("Host CPU of all of a back end's processes, ms: median and spread", {
        "work": -15, "ninepin": 10, "virtiofsd": 10, "/virtiofsd, most": -16})
    for name, (ours, virtiofsd) in costs.items():
        table.row(name.partition(",")[0].removesuffix("/s"), report.summary(ours),
                  report.summary(virtiofsd), ceiling(report.ratio(ours, virtiofsd), 2))
    idle = bench.idle_cpu(servers[:2])
    table.row(f"idle for {IDLE_SECONDS} s", *(f"{report.number(cpu)}    " for cpu in idle),
              f"{'none':>10} {'MISSED' if idle[0] else 'met'}")


def compare_9p(bench: Bench, rows: dict[str, Work]) -> None:
    servers = ["ninepind", "diod", "qemu"]
    bench.prepare("9P", servers)
    table = report.Table(f"Linux {SERIES} guest, emulated, cache=mmap: median and spread", {
        "work": -16, "ninepind": 10, "diod": 10, "QEMU": 10, "/diod": 6, "/QEMU": 6})
    for name, work in rows.items():
        ours, *peers = ([sample.rate for sample in runs]
                        for runs in bench.take_turns("9P", servers, work))
        table.row(name, *map(report.summary, (ours, *peers)),
                  *(report.verdict(report.ratio(ours, peer), None) for peer in peers))


def main() -> None:
    chosen = {kind: {name: work for name, work in amounts.rows().items()
                     if report.selected(f"guest {kind} {name}", sys.argv[1:])}
              for kind, amounts in AMOUNTS.items()}
    if not any(chosen.values()):
        return
    if need := "root, for virtiofsd" if os.geteuid() != 0 else qemu.lacking(SERIES):
        sys.exit(f"the guest benchmark needs {need}")
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        for kind, compare in ("virtio-fs", compare_virtiofs), ("9P", compare_9p):
            if chosen[kind]:
                compare(bench, chosen[kind])


if __name__ == "__main__":
    main()
