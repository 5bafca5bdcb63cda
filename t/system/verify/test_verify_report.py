"""ninepin-verify's figures: fio's JSON fields, groups, logs, the status and the plot."""
import collections
import csv
import errno
import json
import math
import os
import re
import subprocess
import time
import xml.etree.ElementTree as ElementTree

import pytest
from disk import BLOCK, SIZE, Disk
from processes import run, tool, wait_for
from tamperer import Tamperer
from verifier import command, errors, flip, refusal, verify

SVG = "{http://www.w3.org/2000/svg}"
MIXED = ["--name=j", "--rw=randrw", "--size=256k", "--fdatasync=4"]


@pytest.fixture
def disk(scratch, cleanup):
    return cleanup.enter_context(Disk(scratch / "socket"))


def stall(offset, seconds):
    """A lie that holds up one write."""
    def lie(request, answer):
        time.sleep(seconds if request.offset == offset else 0)
        return answer
    return lie


def paths(value, path=""):
    """The path and the type of each member of an object, at any depth."""
    if not isinstance(value, dict):
        return {(path, "text" if isinstance(value, str) else "number")}
    return {found for key in value for found in paths(value[key], f"{path}/{key}")}


def test_the_json_has_fios_fields(scratch):
    ours = verify("--fio", *MIXED, cwd=scratch)
    theirs = json.loads(run(tool("fio"), "--output-format=json", *MIXED, cwd=scratch).stdout)
    assert set(theirs) - set(ours) <= {"disk_util"}
    lacking = {path.split("/")[1] for path, _ in paths(theirs["jobs"][0]) - paths(ours["jobs"][0])}
    assert lacking == {"eta", "iodepth_submit", "iodepth_complete", "latency_depth",
                       "latency_target", "latency_percentile", "latency_window", "job options"}
    assert re.match(r"fio-3\.\d+-", ours["fio version"])
    assert abs(ours["timestamp_ms"] - theirs["timestamp_ms"]) < 600_000


@pytest.mark.parametrize("form, rw", [("json", "write"), ("json+", "randrw"), ("json+", "read")])
def test_fios_converter_reads_it(scratch, form, rw):
    run(*command(f"--output-format={form}", "--output=r", f"--rw={rw}", "--size=256k", "f"),
        cwd=scratch)
    run(tool("fio_jsonplus_clat2csv"), "r", "r.csv", cwd=scratch)
    assert "validated" in run(tool("fio_jsonplus_clat2csv"), "--validate", "r", "r.csv",
                              cwd=scratch).stdout
    [job] = json.loads((scratch / "r").read_text())["jobs"]
    with open(scratch / "r_job0.csv") as table:
        rows = list(csv.DictReader(table, skipinitialspace=True))
    for direction in "read", "write":
        assert sum(int(row[f"{direction}_clat_ns_count"] or 0) for row in rows) == \
            job[direction]["total_ios"]


def test_a_slow_write_and_a_slow_sync_show_where_fio_has_them(disk):
    disk.lies["write"] = stall(BLOCK, 0.11)
    disk.lies["fsync"] = lambda _, answer: time.sleep(0.02) or answer
    [job] = disk.verify("--fsync=16", "--do_verify=0", "--percentile_list=99.999:12.5")["jobs"]
    assert job["sync"]["total_ios"] == 4 and job["sync"]["lat_ns"]["min"] >= 20e6
    assert job["write"]["lat_ns"]["percentile"]["99.999000"] >= 0.109e9
    assert "12.500000" in job["sync"]["lat_ns"]["percentile"]
    shares = [*job["latency_ns"].values(), *job["latency_us"].values(), *job["latency_ms"].values()]
    assert sum(shares) == pytest.approx(100)
    assert sum(list(job["latency_ms"].values())[6:]) >= 100 / 64
    assert job["job_runtime"] >= 190 and job["iodepth_level"]["1"] == 100


def test_depths_and_short_transfers_are_counted(disk):
    disk.lies["read"] = lambda request, answer: \
        {"data": answer["data"][:100]} if request.offset == BLOCK else answer
    [job] = disk.verify("--iodepth=8", "--iodepth_low=0")["jobs"]
    assert (job["read"]["short_ios"], job["write"]["short_ios"]) == (1, 0)
    assert list(job["iodepth_level"].values()) == [12.5, 25, 50, 12.5, 0, 0, 0]


def test_the_text_has_syncs_and_listed_percentiles(scratch):
    shown = run(*command(*MIXED, "--percentile_list=99.999"), cwd=scratch).stdout
    assert re.search(r"\n  sync    \d+: latency p50 .*\n +listed p99.999 \d.*\n  reread ", shown)


@pytest.mark.parametrize("value", ["0", "101", "nan", "50:", "50,60", ":".join(["1"] * 21)])
def test_a_bad_percentile_list_is_refused(scratch, value):
    assert "percentile_list" in refusal(f"--percentile_list={value}", scratch / "f")


GROUPS = """[global]
rw=write
size=64k
group_reporting
percentile_list=99.999
[a]
numjobs=3
[b]
size=128k
[c]
new_group
numjobs=2
[d]
stonewall
group_reporting=0
numjobs=2
"""


def test_a_group_is_reported_as_fio_reports_it(scratch):
    def summary(report):
        return [(job["jobname"], job["groupid"], job["write"]["io_bytes"],
                 job["write"]["clat_ns"]["N"]) for job in report["jobs"]]
    (scratch / "jobs").write_text(GROUPS)
    theirs = json.loads(run(tool("fio"), "--output-format=json", "jobs", cwd=scratch).stdout)
    ours = verify("--job=jobs", cwd=scratch)
    assert summary(ours) == summary(theirs) and len(ours["jobs"]) == 4
    shares = [job["write"]["bw_agg"] for job in ours["jobs"]]
    assert shares[:2] == [100, 100] and sum(shares[2:]) == pytest.approx(100)
    assert "99.999000" in ours["jobs"][0]["write"]["clat_ns"]["percentile"]

    flip(scratch / "b.0.0", 5000)
    report = verify("--job=jobs", "--verify_only", cwd=scratch, status=1)
    assert [job["error"] for job in report["jobs"]] == [errno.EILSEQ, 0, 0, 0]
    assert [error["file"] for error in errors(report)] == ["b.0.0"]


def rows(path):
    return [tuple(map(int, line.split(", "))) for line in path.read_text().splitlines()]


def test_logs_have_fios_names_and_columns(scratch):
    words = ["--name=j", "--rw=write", "--size=64k", "--numjobs=2", "--write_bw_log=x",
             "--write_iops_log=y", "--write_lat_log=z", "--log_offset=1"]
    found = []
    for name, program in ("ours", command("--fio")), ("theirs", [tool("fio")]):
        (scratch / name).mkdir()
        run(*program, *words, cwd=scratch / name)
        found.append({path.name: [row[2:] for row in rows(path)]
                      for path in (scratch / name).glob("*.log")})
    assert found[0] == found[1] and len(found[0]) == 10


def test_a_line_for_each_io_agrees_with_the_report(scratch):
    (scratch / "jobs").write_text("[j]\nrw=randwrite\nsize=1m\nbsrange=4k-16k\nwrite_bw_log\n"
                                  "write_lat_log\nlog_unix_epoch\n")
    [job] = verify("--job=jobs", cwd=scratch)["jobs"]
    latencies = rows(scratch / "j_clat.1.log")
    for number, direction in enumerate(["read", "write"]):
        own = [row for row in latencies if row[2] == number]
        assert sum(row[3] for row in own) == job[direction]["io_bytes"] == 1 << 20
        assert max(row[1] for row in own) == job[direction]["clat_ns"]["max"]
    for rate, latency in zip(rows(scratch / "j_bw.1.log"), latencies, strict=True):
        assert rate[1] == pytest.approx(latency[3] / 1024 / latency[1] * 1e9, abs=1)
        assert 0 <= rate[0] - job["job_start"] <= job["job_runtime"]


def test_windows_add_up_and_show_a_stall(disk, scratch):
    disk.lies["write"] = stall(8 * BLOCK, 1.1)
    logs = [f"--write_{kind}_log={scratch}/x" for kind in ("bw", "iops", "lat")]
    [job] = disk.verify("--do_verify=0", *logs, "--log_avg_msec=100", "--log_max_value")["jobs"]
    *whole, last = rows(scratch / "x_iops.1.log")
    assert [row[0] for row in whole] == list(range(100, 100 * len(whole) + 1, 100))
    assert sum(row[1] == 0 for row in whole) >= 9 and {row[2:] for row in whole} == {(1, 0, 0)}
    rest = SIZE // BLOCK - sum(row[1] for row in whole) / 10
    length = last[0] - whole[-1][0]
    assert last[1] * length / 1000 - 1 <= rest <= last[1] * (length + 1) / 1000 + 1 or length == 100
    assert [row[1] for row in rows(scratch / "x_bw.1.log")[:-1]] == [row[1] * 4 for row in whole]
    assert max(row[1] for row in rows(scratch / "x_lat.1.log")) == job["write"]["clat_ns"]["max"]
    write = job["write"]
    assert write["bw_samples"] >= 2
    assert write["bw_min"] == 0 < write["bw_max"] == 4 * write["iops_max"]


@pytest.mark.parametrize("coarseness", [0, 4])
def test_the_histogram_log_has_fios_bins_and_every_io(scratch, coarseness):
    words = ["--name=j", "--ioengine=null", "--size=400k", "--rate=2m", "--log_hist_msec=50",
             f"--log_hist_coarseness={coarseness}"]
    run(tool("fio"), *words, "--write_hist_log=theirs", cwd=scratch)
    [job] = verify("--fio", *words, "--write_hist_log=ours", cwd=scratch)["jobs"]
    ours, theirs = (rows(scratch / f"{name}_clat_hist.1.log") for name in ("ours", "theirs"))
    assert len(ours) > 1
    assert {(row[1:3], len(row)) for row in ours} == {(row[1:3], len(row)) for row in theirs}
    expected = [0] * (1856 >> coarseness)
    for latency, count in job["read"]["clat_ns"]["bins"].items():
        shift = max(int(latency).bit_length() - 7, 0)
        expected[64 * shift + (int(latency) >> shift) >> coarseness] += count
    assert [sum(column) for column in zip(*ours)][3:] == expected and sum(expected) == 100


def test_jobs_that_share_a_log_append_whole_lines(scratch):
    for _ in range(2):
        verify("--ioengine=null", "--size=80m", "--numjobs=4", "--write_iops_log=x",
               "--per_job_logs=0", cwd=scratch)
    assert collections.Counter(row[1:] for row in rows(scratch / "x_iops.log")) == \
        {(1, 1, 4096, 0): 2 * 4 * 20480}


def test_output_that_cannot_be_written_is_an_error(scratch):
    for flag in "--write_bw_log", "--plot":
        message = refusal(flag, "none/x", "--size=4k", "f", cwd=scratch, status=3)
        assert "cannot write none/x" in message
    (scratch / "x_bw.1.log").symlink_to("/dev/full")
    for words in ["--write_bw_log=x"], ["--plot=/dev/full"]:
        assert "No space left" in verify(*words, "--size=4k", "f", cwd=scratch, status=3)["log"]


def objects(text):
    return [json.loads(part) for part in re.findall(r"^\{$.*?^\}$", text, re.DOTALL | re.MULTILINE)]


def test_the_status_goes_on_while_a_job_hangs(disk, scratch):
    output = scratch / "report"
    output.touch()
    disk.lies["write"] = lambda request, answer: None if request.offset == 8 * BLOCK else answer

    def stalled():
        return [report for report in objects(output.read_text())
                if report.get("interim") and report["jobs"][0]["write"]["total_ios"] == 8]
    with subprocess.Popen(command("--server", disk.address, "--size", SIZE, "--output", output,
                                  "--output-format=json", "--status-interval=50ms",
                                  "f")) as process:
        try:
            wait_for(lambda: len(stalled()) >= 3, "three reports of the stall")
            (scratch / "early").write_text("".join(map(json.dumps, stalled())))
            process.terminate()
            wait_for(lambda: process.poll() is not None, "the end")
        finally:
            process.kill()
    rates = [report["jobs"][0]["write"]["bw_bytes"] for report in stalled()]
    assert rates == sorted(rates, reverse=True) and rates[0] > rates[-1]
    assert objects(output.read_text())[-1]["exit_status"] == process.returncode
    assert "has not finished" in verify("--merge", scratch / "early", status=3)["log"]


def test_the_status_of_a_job_that_ended_in_a_pause_still_counts_the_pause(scratch):
    jobs = scratch / "jobs"
    jobs.write_text("[global]\nioengine=null\nrw=write\nsize=150k\n"
                    "[pauses]\nthinktime=10s\nruntime=300ms\n[goes-on]\nrate=100k\n")
    *interim, _ = objects(run(*command("--output-format=json", "--status-interval=20ms",
                                       "--job", jobs)).stdout)
    times = [report["jobs"][0]["write"]["runtime_ns"] for report in interim]
    assert times == sorted(times) and times[-1] == times[-2] >= 200e6


def test_the_status_is_by_group_and_is_left_out_of_a_merge(scratch):
    words = ["--ioengine=null", "--numjobs=2", "--group_reporting", "--rate=1m", "--size=400k",
             "--status-interval=50ms"]
    text = run(*command(*words, "--output-format=json")).stdout
    *interim, final = objects(text)
    assert interim and all(len(report["jobs"]) == 1 for report in interim)
    counts = [report["jobs"][0]["write"]["total_ios"] for report in [*interim, final]]
    assert counts == sorted(counts) and counts[-1] == 200
    assert verify("--merge", "-", input=text)["jobs"][0]["write"]["total_ios"] == 200
    assert re.search(r"^verify: after \d+\.\d s\n  write ", run(*command(*words)).stdout, re.M)


def test_the_status_of_the_files_workload_has_its_phases(scratch, serve, cleanup):
    slow = cleanup.enter_context(Tamperer(scratch, serve(), link=lambda _: time.sleep(0.2)))
    *interim, _ = objects(run(*command(
        "--workload=files", "--server", slow.address, "--directory=.", "--nrfiles=2",
        "--status-interval=20ms", "--output-format=json")).stdout)
    phases = [report["jobs"][0]["phases"] for report in interim]
    assert any("rename" in seen and "link" not in seen for seen in phases)
    assert phases[-1]["create"]["total_ios"] == 2


class Plot:
    """Reads values back from the picture, by the labels on its axes."""

    def __init__(self, path):
        self.root = ElementTree.parse(path).getroot()
        self.heading = self.root.find(f"{SVG}title").text

    def chart(self, title):
        return self.root.find(f"{SVG}g[@aria-label='{title}']")

    def scale(self, title, anchor, coordinate, shift, transform=lambda value: value):
        units = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "k": 1e3, "M": 1e6, "KiB/s": 2**10,
                 "MiB/s": 2**20, "GiB/s": 2**30}
        labels = self.chart(title).findall(f"{SVG}text[@text-anchor='{anchor}']")
        (low, least), (high, most) = [
            (float(label.get(coordinate)) - shift,
             transform(float(label.text.split()[0]) * units.get(label.text.split()[-1], 1)))
            for label in (labels[0], labels[-1])]
        return lambda place: least + (float(place) - low) / (high - low) * (most - least)

    def line(self, title, name, transform=lambda value: value):
        """(seconds, transformed value) of each point."""
        [path] = self.chart(title).findall(f"{SVG}path[{SVG}title='{name}']")
        x, y = self.scale(title, "middle", "x", 0), self.scale(title, "end", "y", 4, transform)
        return [(x(left), y(top)) for left, top in re.findall(r"([\d.]+) ([\d.]+)", path.get("d"))]

    def marks(self, kind):
        x = self.scale("Latency", "middle", "x", 0)
        return [x(mark.find(f"{SVG}path").get("d")[1:].split()[0])
                for mark in self.chart("Latency").findall(f"{SVG}g[@class='{kind}']")]


def test_the_plot_shows_rates_latencies_and_errors_when_they_were(disk, scratch):
    def write(request, answer):
        time.sleep(0.3 if request.offset == 32 * BLOCK else 0.01)
        return errno.EIO if request.offset == 33 * BLOCK else answer

    def read(request, answer):
        time.sleep(0.005)
        return {"data": bytes(BLOCK)} if request.offset == 60 * BLOCK else answer
    disk.lies.update(write=write, read=read)
    disk.verify("--continue_on_error=all", "--plot", scratch / "p.svg", "--write_lat_log",
                scratch / "x", "--log_offset", status=3)
    plot = Plot(scratch / "p.svg")
    ended = {(row[2], row[4] // BLOCK): row[0] / 1000 for row in rows(scratch / "x_lat.1.log")}
    slack = ended[0, 63] / 30  # over half of a slot
    [failed], [bad] = plot.marks("io-error"), plot.marks("bad-data")
    assert ended[1, 32] - slack <= failed <= ended[1, 34] + slack
    assert ended[0, 60] - slack <= bad <= ended[0, 61] + slack
    slowest = max(rows(scratch / "x_lat.1.log"), key=lambda row: row[1])
    when, peak = max(plot.line("Latency", "write max", math.log), key=lambda point: point[1])
    assert math.exp(peak) == pytest.approx(slowest[1] / 1e9, rel=0.02)
    assert when == pytest.approx(slowest[0] / 1000, abs=slack)
    for title, each in ("Throughput", BLOCK), ("Operations a second", 1):
        points = plot.line(title, "write rate")
        # The first and last points stand for parts of a slot, and so are left out.
        inner = points[1:-1]
        width = (inner[-1][0] - inner[0][0]) / (len(inner) - 1)
        start, end = inner[0][0] - width / 2, inner[-1][0] + width / 2
        count = sum(start <= at < end for (direction, _), at in ended.items() if direction == 1)
        assert sum(rate for _, rate in inner) * width / each == pytest.approx(count, abs=2)
        stalled = [rate for at, rate in points if ended[1, 31] + slack < at < ended[1, 32] - slack]
        assert max(stalled) == pytest.approx(0, abs=1e-6)
    assert plot.heading == "verify: FAILED: I/O error, or nothing to check"


def test_a_name_stays_text_in_the_plot(scratch):
    name = os.fsdecode(b"<script>&'\x01\xff\xef\xbf\xbf]]>")
    verify("--ioengine=null", "--size=4k", "--numjobs=2", "--name", name, "--plot", scratch / "p")
    plot = Plot(scratch / "p")
    assert plot.heading == "<script>&'\\x01\\xff\ufffd]]>, 2 threads in all: ok"
    assert plot.marks("io-error") == plot.marks("bad-data") == []


def test_phases_are_plotted_and_a_run_without_io_has_empty_charts(scratch):
    verify("--workload=files", "--directory=.", "--nrfiles=50", "--plot=p", cwd=scratch)
    plot = Plot(scratch / "p")
    times = [plot.line("Latency", f"{phase} p50", math.log)[-1][0]
             for phase in ("create", "read", "remove")]
    assert times == sorted(times)
    refusal("--verify_only", "--plot=p", "none", cwd=scratch, status=3)
    assert not re.search("nan|inf", (scratch / "p").read_text()) and Plot(scratch / "p").heading
    assert "--merge makes none" in refusal("--merge", "--plot=p", "r", cwd=scratch)


@pytest.mark.parametrize("rw, joint_time", [("randrw", max), ("write", sum)])
def test_unified_reporting_adds_reads_and_writes(scratch, rw, joint_time):
    job = [f"--rw={rw}", "--size=256k", scratch / "f"]
    assert "mixed" not in verify("--unified_rw_reporting=none", *job)["jobs"][0]
    [one] = verify("--unified_rw_reporting=1", *job)["jobs"]
    assert one["mixed"]["runtime_ns"] == \
        joint_time([one["read"]["runtime_ns"], one["write"]["runtime_ns"]])
    [group] = verify("--unified_rw_reporting=both", "--numjobs=2", "--group_reporting",
                     *job)["jobs"]
    for result in one, group:
        reads, writes, mixed = result["read"], result["write"], result["mixed"]
        assert mixed["io_bytes"] == reads["io_bytes"] + writes["io_bytes"]
        assert sum(mixed["clat_ns"]["bins"].values()) == reads["total_ios"] + writes["total_ios"]
        for key, pick in ("min", min), ("max", max):
            assert mixed["lat_ns"][key] == pick(reads["lat_ns"][key], writes["lat_ns"][key])
