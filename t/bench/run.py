"""Runs the benchmarks: run.py [SECTION[:ROW[,ROW]...]]...

A row is chosen by any part of its name, with _ for a space.

    make bench                              everything, in more than half an hour
    make bench ONLY='wire:4K_read mount'    one row and one section
    make bench ONLY=payload:tcp_write BENCH_ROUNDS=9
    make bench ONLY=guest:virtio-fs_tar     two rows of one of the guest's tables
    make bench ONLY=mount-trips:tar_x BENCH_WAYS=fast    one row for one contender

BENCH_ROUNDS         samples of each contender (3)
BENCH_SCALE          multiplies durations and amounts of data (1)
BENCH_WAYS           contenders in the mount sections, of auto,fast,sshfs,bindfs,local (all)
BENCH_TMPFS          a directory on tmpfs (/dev/shm)
BENCH_DISK           a directory on a disk (/var/tmp)
BENCH_SERVER_FLAGS   for ninepind, and BENCH_MOUNT_OPTIONS for ninepin-mount (none)
BENCH_DEVICE_FLAGS   for ninepin-virtiofsd (none)
BENCH_OTHER_SERVER   the path of another ninepind, for the flood section to compare with (none)

A figure is a median. Its spread is half the range of the samples, as a share of the median.
`./quickstart install bench` installs the peers; the guest section also needs root, and the emulator
and the kernels that `./quickstart check` brings."""
import os
import platform
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pytest

import changes
import events
import floods
import handover
import mounts
import payload
import rates
import report
import rig
import rings
import strain


def script(name: str, patterns: Sequence[str]) -> None:
    subprocess.run([sys.executable, Path(__file__).with_name(name), *patterns], check=True)


SECTIONS: dict[str, Callable[[Sequence[str]], None]] = {
    "wire": rates.in_memory,
    "wire-disk": rates.on_disk,
    "msize": rates.against_msize,
    "payload": payload.compare,
    "mount": mounts.IN_MEMORY.compare,
    "mount-trips": mounts.round_trips,
    "mount-projects": mounts.projects,
    "mount-link": mounts.long_link,
    "mount-disk": mounts.ON_DISK.compare,
    "mount-many": mounts.MANY_FILES.compare,
    "changes": changes.compare,
    "events": events.compare,
    "hang": strain.hang,
    "flood": floods.compare,
    "handover": handover.compare,
    "memory": strain.memory,
    "verify": partial(script, "verify.py"),
    "ring": rings.compare,
    "guest": partial(script, "guest.py"),
}


def machine() -> str:
    models = [line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines()
              if line.startswith("model name")]
    return (f"{len(os.sched_getaffinity(0))} CPUs, {(models or [platform.machine()])[0]}, "
            f"Linux {platform.release()}\nload {os.getloadavg()[0]:.1f}; "
            f"{report.ROUNDS} rounds at scale {rig.SCALE:g}")


def main(words: Sequence[str]) -> int:
    choices = [word.replace("_", " ").partition(":") for word in words or SECTIONS]
    if any(name not in SECTIONS for name, _, _ in choices):
        print(f"{__doc__}\n\nSections: {' '.join(SECTIONS)}", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(machine(), flush=True)
    times, failed = [], []
    for name, _, rows in choices:
        start = time.monotonic()
        try:
            SECTIONS[name](rows.split(",") if rows else [])
        except pytest.skip.Exception as lack:
            print(f"\n{name} {lack}; see ./quickstart install bench", file=sys.stderr)
            failed.append(name)
        except Exception:  # the other sections are still worth having
            traceback.print_exc()
            failed.append(name)
        times.append(f"{name} {time.monotonic() - start:.0f}")
    print(f"\nSeconds taken: {', '.join(times)}")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
