"""Measures ninepin-verify beside fio, with 64 KiB blocks and 4 KiB intervals: in data format 2, and
with one pattern.

Usage: verify.py [ROW...], to run only the rows whose names contain one of these words.
NINEPIN_BUILD names the build directory, BENCH_TMPFS a tmpfs with 3 GiB free (/dev/shm), and
BENCH_DISK a directory on a disk (/var/tmp)."""
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import report

SOURCE = pathlib.Path(__file__).resolve().parents[2]
VERIFY = str(pathlib.Path(os.environ.get("NINEPIN_BUILD", SOURCE / "build")).resolve()
             / "ninepin-verify")
PATTERN_WRITE = str(SOURCE / "t" / "data" / "pattern-write.fio")
JOB = ["--name=bench", "--filename=data", "--rw=write", "--bs=64k", "--verify_interval=4k"]
PATTERN = "--verify_pattern=0x55aaa55a"
GENERATE = [*JOB, "--ioengine=null", "--do_verify=0", "--size=16g", "--time_based",
            "--runtime=500ms"]
CHECKED = [*JOB, "--ioengine=psync", "--size=1g", "--verify=crc32c"]
DIRECT = ["--name=bench", "--filename=data", "--rw=randwrite", "--bs=4k", "--size=256m",
          "--ioengine=libaio", "--iodepth=32", "--direct=1", "--do_verify=0"]
TMPFS = os.environ.get("BENCH_TMPFS", "/dev/shm")
DISK = os.environ.get("BENCH_DISK", "/var/tmp")
MEMORY_LIMIT_MIB = 600
MANY_FILES = 1_000_000
FILE_LIMIT_BYTES = 64

Job = dict[str, Any]


def run(command: Sequence[str], parent: str = TMPFS) -> Job:
    """The job's part of the JSON report, from a run in an empty directory."""
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        started = time.monotonic()
        output = subprocess.run([command[0], "--output-format=json", *command[1:]], cwd=directory,
                                check=True, stdout=subprocess.PIPE, text=True).stdout
        seconds = time.monotonic() - started
    return {**json.loads(output[output.index("{"):])["jobs"][0], "seconds": seconds}


def write_rate(job: Job) -> float:
    return job["write"]["bw_bytes"] / 1e6


def checked_rate(job: Job) -> float:
    written, read = job["write"], job["read"]
    assert read["io_bytes"] == written["io_bytes"], "not everything was read back"
    return written["io_bytes"] / (written["runtime"] + read["runtime"]) / 1e3


def overall_rate(job: Job) -> float:
    """From start to exit. Both programs leave preallocation out of their own figures."""
    return job["write"]["io_bytes"] / job["seconds"] / 1e6


def compare(table: report.Table, views: Mapping[str, Callable[[Job], float]], ours: Sequence[str],
            peers: Sequence[tuple[str, Sequence[str], float | None]], parent: str = TMPFS) -> None:
    """Each view is a way to read the same runs. The targets are for the first."""
    jobs = report.alternate({"ours": partial(run, [VERIFY, *ours], parent),
                             **{peer: partial(run, command, parent)
                                for peer, command, _ in peers}})
    for position, (name, rate) in enumerate(views.items()):
        rates = {who: [rate(job) for job in runs] for who, runs in jobs.items()}
        for peer, _, target in peers:
            table.row(name, report.summary(rates["ours"]), peer, report.summary(rates[peer]),
                      report.verdict(report.ratio(rates["ours"], rates[peer]),
                                     None if position else target))


def rate_table(title: str) -> report.Table:
    return report.Table(f"ninepin-verify {title}, in MB/s (median, spread)",
                        {"work": -18, "ours": 11, "beside": -10, "theirs": 11, "ratio target": -17})


def format_2(patterns: Sequence[str]) -> None:
    table = rate_table("in format 2")
    for depth in 1, 32:
        name, job = f"generate, depth {depth}", [*GENERATE, f"--iodepth={depth}"]
        if report.selected(f"verify format 2 {name}", patterns):
            compare(table, {name: write_rate}, job,
                    [("fio crc32c", ["fio", *job, "--verify=crc32c"], 3)])
    if report.selected("verify format 2 write, then check", patterns):
        compare(table, {"write, then check": checked_rate, "  start to exit": overall_rate},
                CHECKED, [("fio crc32c", ["fio", *CHECKED], 1.2)])
    if report.selected("verify format 2 direct, new file", patterns):
        compare(table, {"direct, new file": write_rate}, DIRECT, [("fio", ["fio", *DIRECT], 1)],
                DISK)


def one_pattern(patterns: Sequence[str]) -> None:
    table = rate_table("with a pattern")
    for depth in 1, 32:
        name, job = f"generate, depth {depth}", [*GENERATE, PATTERN, f"--iodepth={depth}"]
        if report.selected(f"verify pattern {name}", patterns):
            compare(table, {name: write_rate}, job,
                    [("fio crc32c", ["fio", *job, "--verify=crc32c"], 10),
                     ("fio meta", ["fio", *job, "--verify=meta"], 1),
                     ("--refill", [VERIFY, *job, "--refill"], None)])
    if report.selected("verify pattern-write.fio", patterns):
        job = ["--job", PATTERN_WRITE]
        compare(table, {"pattern-write.fio": write_rate, "  start to exit": overall_rate}, job,
                [("fio", ["fio", PATTERN_WRITE], 1),
                 ("--refill", [VERIFY, *job, "--refill"], None)])
    if report.selected("verify pattern write, then check", patterns):
        compare(table, {"write, then check": checked_rate, "  start to exit": overall_rate},
                [*CHECKED, PATTERN], [("fio crc32c", ["fio", *CHECKED, PATTERN], 1.2)])


def run_for_peak(command: Sequence[str]) -> tuple[Job, int]:
    """The job's part of the JSON report, and the most bytes that were resident."""
    with subprocess.Popen([*command, "--output-format=json"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        job = json.load(process.stdout)["jobs"][0]
        return job, os.wait4(process.pid, 0)[2].ru_maxrss * 1024


def memory() -> None:
    job = [VERIFY, "--ioengine=null", "--rw=randwrite", "--bs=64k", "--size=1t", "--iodepth=32"]
    start = run([*job, "--runtime=1ms"])["seconds"]
    result, peak_bytes = run_for_peak(job)
    written, peak = result["write"], peak_bytes / 2**20
    assert written["io_bytes"] == 1 << 40
    table = report.Table("ninepin-verify, 1 TiB of random writes on the null engine",
                         {"start, ms": 10, "whole job, s": 13, "peak, MiB": 10, "limit": -11})
    table.row(report.number(start * 1e3), report.number(written["runtime"] / 1e3),
              report.number(peak),
              f"{MEMORY_LIMIT_MIB} {'met' if peak < MEMORY_LIMIT_MIB else 'MISSED'}")


def files_memory() -> None:
    """The whole peak is charged to the files, so this is an upper bound. They are empty to spare
    the disk; their size only sets that of two buffers."""
    with tempfile.TemporaryDirectory(dir=DISK) as directory:
        job, peak = run_for_peak([VERIFY, "--workload=files", f"--directory={directory}",
                                  f"--nrfiles={MANY_FILES}", "--filesize=0"])
    assert job["error"] == 0 and job["verify"]["checked_files"] == MANY_FILES
    table = report.Table("ninepin-verify, a million files through every phase",
                         {"all phases, s": 14, "peak, MiB": 10, "bytes a file": 13, "limit": -11})
    each = peak / MANY_FILES
    table.row(report.number(sum(phase["runtime"] for phase in job["phases"].values()) / 1e3),
              report.number(peak / 2**20), report.number(each),
              f"{FILE_LIMIT_BYTES} {'met' if each <= FILE_LIMIT_BYTES else 'MISSED'}")


def main(patterns: Sequence[str]) -> None:
    if not shutil.which("fio"):
        sys.exit("verify.py: needs fio; ./quickstart install bench installs it")
    format_2(patterns)
    one_pattern(patterns)
    if report.selected("verify memory", patterns):
        memory()
    if report.selected("verify files workload", patterns):
        files_memory()


if __name__ == "__main__":
    main(sys.argv[1:])
