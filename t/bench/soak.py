"""soak.py SECONDS: dbench, stress-ng and ninepin-verify together, on each of two mounts.

Passes if none of them reports an error, and the memory and descriptors of every daemon level off:
their peaks in the last third of the run are not much above those before it."""
import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import rig
from report import Table, number
from rig import MIB, processes

# Those of stress-ng's file system class that keep to their own directory.
STRESSORS = ("access chmod chown copy-file dentry dir fallocate filename flock hdd link lockf "
             "lockofd rename symlink utime xattr").split()
SIZES = "--copy-file-bytes 128m --fallocate-bytes 16m --hdd-bytes 16m".split()
# A daemon may grow by this factor, plus this much.
GROWTH = 1.25
GAUGES = {"MiB": 8, "descriptors": 64}


def commands(directory: Path, seconds: int) -> dict[str, list[object]]:
    stressors = [word for name in STRESSORS for word in (f"--{name}", 1)]
    # stress-ng piles up files while it runs, which would look like a leak; so it runs in bouts.
    bout = min(20, seconds // 6)
    repeat = ["bash", "-c", f'while ((SECONDS < {seconds})); do "$@" || exit; done', "-"]
    return {
        "dbench": [processes.tool("dbench"), "-D", directory, "-t", round(seconds / 1.2), 2],
        "stress-ng": [*repeat, processes.tool("stress-ng"), "--temp-path", directory,
                      "--timeout", bout, "--verify", *stressors, *SIZES],
        "ninepin-verify": [processes.program("ninepin-verify"), "--rw", "randrw", "--bs", "16k",
                           "--size", "64m", "--time_based", "--runtime", seconds,
                           directory / "data"],
    }


@contextlib.contextmanager
def started(command: Sequence[object], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with open(log, "wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output,
                                   start_new_session=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def levels_off(history: Mapping[str, Sequence[tuple[float, float]]]) -> bool:
    table = Table("Peaks in each third of the run",
                  {"": -28, "first": 8, "second": 8, "last": 8, " ": -7})
    verdicts = []
    for name, samples in history.items():
        for (unit, slack), values in zip(GAUGES.items(), zip(*samples)):
            peaks = [max(values[len(values) * third // 3:len(values) * (third + 1) // 3])
                     for third in range(3)]
            verdicts.append(peaks[2] <= GROWTH * max(peaks[:2]) + slack)
            table.row(f"{name}, {unit}", *map(number, peaks),
                      "level" if verdicts[-1] else "GROWING")
    return all(verdicts)


def main(seconds: int) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with rig.workplace(rig.DISK) as export, contextlib.ExitStack() as stack:
        server = stack.enter_context(rig.running(rig.ninepind(export, "--no-root-squash")))
        daemons, loads = {"ninepind": server}, {}
        for index in 1, 2:
            # Some stressors change their user.
            options = ["allow_other"] if os.geteuid() == 0 else []
            mount = stack.enter_context(rig.running(rig.mount(export, server.address, options)))
            daemons[f"ninepin-mount {index}"] = mount
            (mount.path / str(index)).mkdir()
            for name, command in commands(mount.path / str(index), seconds).items():
                log = mount.home / f"{name}.log"
                loads[f"{name} on mount {index}"] = stack.enter_context(started(command, log)), log

        history: dict[str, list[tuple[float, float]]] = {name: [] for name in daemons}
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for name, daemon in daemons.items():
                history[name].append((rig.memory(daemon.pid) / MIB,
                                      len(os.listdir(f"/proc/{daemon.pid}/fd"))))
            time.sleep(0.2)

        passed = levels_off(history)
        print()
        for name, (process, log) in loads.items():
            status = process.wait(600)
            output = log.read_text(errors="replace")
            good = status == 0 and not any(word in output for word in ("ERROR", " fail: "))
            print(f"{name}: no error" if good else f"{name}: FAILED ({status})\n{output[-3000:]}")
            passed &= good
    return 0 if passed else 1


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit() or int(sys.argv[1]) < 6:
        sys.exit(__doc__)
    sys.exit(main(int(sys.argv[1])))
