"""A guest's kernel client against ninepind, diod and QEMU's own server.

The guest is emulated and spends most of the time itself, so this is a rough guide. QEMU's server is
reached over virtio, and the other two over TCP through QEMU's user networking."""
import contextlib
import functools
import pathlib
import subprocess
import sys
import tempfile

import report

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "support"))
import processes  # noqa: E402
from qemu import FIRST_PORT, HOST, Guest, lacking  # noqa: E402

SERIES = "6.12"
OPTIONS = "version=9p2000.L,access=client,uname=root,cache=mmap"
MEGABYTES, FILES = 16, 100
# Name: how many units it does, what comes before it, and what is timed.
ROWS = {
    "write, MiB/s": (MEGABYTES, "rm -f new",
                     f"dd if=/dev/zero of=new bs=1M count={MEGABYTES} conv=fsync status=none"),
    "read, MiB/s": (MEGABYTES, "", "dd if=large of=/dev/null bs=1M status=none"),
    "4 KiB reads/s": (1000, "",
                      "dd if=large of=/dev/null bs=4k count=1000 iflag=direct status=none"),
    "tar x, files/s": (FILES, "rm -rf out; mkdir out", "tar -C out -xf /tmp/tree.tar"),
    "tar c, files/s": (FILES, "", "tar -cf /tmp/copy.tar tree"),
    "ls -lR, files/s": (FILES, "", "ls -lnR tree >/dev/null"),
}


def fill(export: pathlib.Path) -> None:
    for index in range(FILES):
        path = export / f"tree/{index // 20}/{index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * (index * 150))
    (export / "large").write_bytes(b"x" * (MEGABYTES << 20))


def measure(guest: Guest, server: str, row: str) -> float:
    units, before, command = ROWS[row]
    start, end = guest.run(f"cd /mnt/{server}\n{before}\necho $EPOCHREALTIME\n{command}\n"
                           "echo $EPOCHREALTIME").split()
    return units / (float(end) - float(start))


def boot(stack: contextlib.ExitStack) -> Guest:
    scratch = pathlib.Path(tempfile.mkdtemp(prefix="ninepin-", dir="/dev/shm"))
    stack.callback(subprocess.run, ["rm", "-rf", scratch])
    export = scratch / "export"
    fill(export)
    servers = []
    for server in (processes.Server(scratch, [export], ["--handshake-timeout", "0"], "tcp",
                                    squash_root=False),
                   processes.Diod(scratch, export)):
        server.start()  # not as a context manager, which would print its log
        stack.callback(server.stop)
        servers.append(server.address)
    guest = stack.enter_context(Guest(scratch, SERIES, processes.BUILD, servers,
                                      {"qemu": f"path={export},security_model=none"}))
    tcp = f"{OPTIONS},trans=tcp,msize=1048576,aname={export}"
    guest.run(f"""mkdir /mnt/{{ninepind,diod,qemu}}
        mount -t 9p {HOST} /mnt/ninepind -o {tcp},port={FIRST_PORT}
        mount -t 9p {HOST} /mnt/diod -o {tcp},port={FIRST_PORT + 1}
        mount -t 9p qemu /mnt/qemu -o {OPTIONS},trans=virtio,msize=512000
        tar -C /mnt/qemu -cf /tmp/tree.tar tree; ls /tmp; dd if=/dev/null status=none""")
    return guest


def main() -> None:
    rows = [row for row in ROWS if report.selected(f"guest {row}", sys.argv[1:])]
    if not rows:
        return
    if need := lacking(SERIES):
        sys.exit(f"the guest benchmark needs {need}")
    table = report.Table(f"Linux {SERIES} guest, emulated, cache=mmap: median and spread", {
        "work": -16, "ninepind": 10, "diod": 10, "QEMU": 10, "/diod": 6, "/QEMU": 6})
    with contextlib.ExitStack() as stack:
        guest = boot(stack)
        for row in rows:
            ours, *peers = report.alternate({
                server: functools.partial(measure, guest, server, row)
                for server in ("ninepind", "diod", "qemu")}).values()
            table.row(row, *map(report.summary, (ours, *peers)),
                      *(report.verdict(report.ratio(ours, peer), None) for peer in peers))


if __name__ == "__main__":
    main()
