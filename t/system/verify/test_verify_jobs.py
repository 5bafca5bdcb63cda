"""Clean runs of ninepin-verify never complain, and do what their options say."""
import json
import os
import random
import re
import tempfile
import time

import pytest
import verifier
from processes import SOURCE, hand_over, run, tool
from terminal import on_terminal
from verifier import checked, command, damage, errors, flip, read_back, refusal, total, verify

KIB, MIB = 1 << 10, 1 << 20
MODES = ["write", "randwrite", "rw", "randrw", "read", "randread"]


def clean_matrix(where, directory, prefix, seed):
    """Every mode with seeded options. Each result is checked again on its own and by its state."""
    rng = random.Random(seed)
    for mode in MODES:
        clones, files, loops = rng.choice([1, 3]), rng.choice([1, 2]), rng.choice([1, 3])
        blocks = rng.choice(["--bs=512", "--bs=24k", "--bsrange=4k-64k", "--bsrange=1k-7k"])
        shape = [f"--rw={mode}", blocks, "--size=200k", f"--numjobs={clones}", f"--nrfiles={files}",
                 f"--offset={rng.choice([0, 8192])}", f"--randseed={rng.randrange(99)}",
                 f"--iodepth={rng.choice([2, 7, 64])}", f"--iodepth_low={rng.choice([0, 1, 64])}"]
        state = ["--state", directory / f"{mode}.state"] if "read" not in mode else []
        report = verify(*where, *shape, *state, f"--loops={loops}",
                        f"--fsync={rng.choice([0, 40])}",
                        f"--verify_backlog={rng.choice([0, 1, 9])}", prefix + mode)
        assert errors(report) == [] and report["log"] == "" and len(report["jobs"]) == clones
        assert checked(report) == total(report, "read", "io_bytes") + read_back(report) >= \
            clones * loops * 200 * KIB
        assert total(report, "verify", "unchecked_bytes") == 0
        if "write" in mode:
            assert total(report, "write", "io_bytes") == clones * loops * 200 * KIB
        for known in [], state:
            assert checked(verify(*where, *shape, *known, "--verify_only", prefix + mode)) == \
                clones * 200 * KIB


@pytest.mark.parametrize("engine", verifier.ENGINES)
def test_clean_runs_on_each_engine(scratch, engine):
    clean_matrix([f"--ioengine={engine}"], scratch, f"{scratch}/", engine)


@pytest.mark.parametrize("payload", ["auto", "inline", "separate"])
def test_clean_runs_over_9p(serve, scratch, export, payload):
    (export / "sub").mkdir()
    hand_over(export)
    clean_matrix(["--server", serve().address, "--payload", payload], scratch, "sub/", payload)


def test_clean_runs_through_a_mount(serve, mount, scratch):
    clean_matrix(["--ioengine=io_uring"], scratch, f"{mount(serve()).path}/", "mount")


def test_blocks_larger_than_a_message_reach_diod_whole(diod, export):
    verify("--server", diod.address, "--aname", diod.aname, "--bs=3m", "--size=10m", "--iodepth=3",
           "--state", export / "state", "/f")
    for known in [], ["--state", export / "state"]:
        assert checked(verify("--verify_only", *known, export / "f")) == 10 * MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("option, call", [
    ("--ioengine=psync", "pwrite64("), ("--ioengine=libaio", "io_submit("),
    ("--ioengine=io_uring", "io_uring_enter("), ("--direct=1", "|O_DIRECT|")])
def test_engines_make_their_own_system_calls(scratch, option, call):
    trace = run(tool("strace"), "-f", *command(option, "--size=16k", scratch / "f"), status=None)
    assert call in trace.stderr
    assert "pwrite64(" not in trace.stderr or not call.startswith("io_")


@pytest.mark.parametrize("engine", ["psync", "libaio", "io_uring"])
def test_direct_io_finds_a_lost_end(scratch, engine):
    job = ["--direct", "1", f"--ioengine={engine}", "--iodepth=8", "--bs=16k", "--size=64k",
           scratch / "f"]
    try:
        os.close(os.open(scratch / "f", os.O_CREAT | os.O_DIRECT))
    except OSError:
        pytest.skip("needs O_DIRECT")
    assert checked(verify(*job)) == 64 * KIB
    os.truncate(scratch / "f", 21000)
    assert damage(verify("--verify_only", *job, status=1)) == [(20 * KIB, 44 * KIB, "missing")]


def test_a_timed_run_checks_all_that_it_wrote(scratch):
    files = ["--state", scratch / "state", scratch / "f"]
    report = verify("--size=32m", "--rw=randwrite", "--runtime=1", "--rate=,512k", *files)
    written = total(report, "write", "io_bytes")
    assert 0 < written <= 512 * KIB + 4096 and checked(report) == written
    assert checked(verify("--verify_only", *files)) == written


def test_time_based_repeats_until_the_time_is_up():
    started = time.monotonic()
    report = verify("--size=8k", "--time_based", "--runtime=300ms", "--ioengine=null")
    assert time.monotonic() - started >= 0.3 and total(report, "write", "io_bytes") > 0


def test_the_mix_and_the_report(scratch):
    [job] = verify("--rw=randrw", "--rwmixread=80", "--size=4m", "--do_verify=0", "--fsync=50",
                   scratch / "f")["jobs"]
    reads, writes = job["read"], job["write"]
    assert reads["total_ios"] + writes["total_ios"] == 1024 and 760 < reads["total_ios"] < 880
    assert job["laid_out_bytes"] == 4 * MIB and job["syncs"] == 1 + writes["total_ios"] // 50
    assert not job["verify"]["enabled"] and job["verify"]["checked_bytes"] == 0
    assert reads["bw_bytes"] == pytest.approx(reads["io_bytes"] / reads["runtime_ns"] * 1e9, abs=1)
    assert reads["iops"] == pytest.approx(reads["bw_bytes"] / 4096, rel=1e-3)
    latency = reads["clat_ns"]
    shares = list(latency["percentile"].values())
    assert latency["min"] <= shares[0] and shares == sorted(shares) and shares[-1] <= latency["max"]
    assert sum(latency["bins"].values()) == latency["N"] == reads["total_ios"]


@pytest.mark.parametrize("text, unit", [
    ("0x55aaa55a", b"\x55\xaa\xa5\x5a"), ("0XAbCdEf", b"\xab\xcd\xef"), ("hello", b"hello"),
    ('"0x1"', b"0x1"), ("258", b"\x02\x01\0\0"), ('0xff"ab"-2', b"\xffab\xfe\xff\xff\xff"),
    ("0x00", b"\0"), ("long" * 2000, b"long")], ids=lambda value: ascii(value[:12]))
def test_patterns(scratch, text, unit):
    path = scratch / "f"
    verify("--size=8k", "--verify_pattern", text, path)
    data = path.read_bytes()
    assert data[4096:] == verifier.patterned_interval(path, verifier.run_of(data), 4096, 1,
                                                      (unit * 4096)[:4096])


@pytest.mark.parametrize("size, length", [
    ("8K", 8192), ("8kb", 8192), ("0x3000", 12288), ("9KiB", 8192), ("12KiB", 8192),
    ("10000", 8192), ("50%", 32768)])
def test_sizes_are_fios(scratch, size, length):
    (scratch / "f").write_bytes(bytes(65536))
    assert checked(verify("--size", size, scratch / "f")) == length


def test_nothing_outside_the_range_is_touched(scratch):
    path = scratch / "f"
    path.write_bytes(b"x" * 65536)
    verify("--offset=8k", "--size=20k", "--bs=16k", "--rw=randwrite", path)
    data = path.read_bytes()
    assert data[:8192] + data[28672:] == b"x" * (65536 - 20480)


JOBS = """; two writers, then a reader
[global]
size=64k
verify_pattern="a;b"
thread

[one]
rw=write
[two]
rw=randwrite ; in any order
filename=x\\:y:z
do-verify=0
[again]
stonewall
filename=z
size=32k
"""


@pytest.mark.parametrize("text", [
    JOBS, "\ufeff" + JOBS.replace("\n", "\r\n"), JOBS.replace("\n", "\r").rstrip(),
    JOBS.replace("\n", " \t\n  ").replace("=", " = ").replace("[one]", "[ one ]"),
    JOBS.replace("global", "GLOBAL").replace("rw=write", "RW=Write").replace("64k", "64K")],
    ids=["clean", "windows", "cr", "spaces", "capitals"])
def test_a_job_file_as_people_save_it(scratch, text):
    (scratch / "jobs").write_bytes(text.encode())
    report = verify("--job", "jobs", cwd=scratch)
    assert [(job["jobname"], job["write"]["io_bytes"], job["verify"]["checked_bytes"])
            for job in report["jobs"]] == [("one", 65536, 65536), ("two", 65536, 0),
                                           ("again", 0, 32768)]
    assert sorted(os.listdir(scratch)) == ["jobs", "one.0.0", "x:y", "z"]
    assert (scratch / "z").read_bytes()[48:54] == b"a;ba;b"


def test_fios_own_job_runs_and_the_command_line_wins(scratch):
    job = ["--size=8m", "--job", SOURCE / "t/data/pattern-write.fio"]
    [result] = verify(*job, cwd=scratch)["jobs"]
    assert (result["write"]["io_bytes"], result["read"]["io_bytes"]) == (8 * MIB, 0)
    assert result["job options"].items() >= {
        "rw": "write", "bs": "65536", "ioengine": "libaio", "iodepth": "1024"}.items()
    flip(scratch / "datafile.tmp", MIB)
    assert damage(verify(*job, "--verify-only", cwd=scratch, status=1)) == [(MIB, 4096, "corrupt")]


def test_the_command_line_wins_over_a_line_that_would_be_refused(scratch):
    (scratch / "jobs").write_text("[a]\nreadwrite=trim\nsize=${SIZE}\nioengine=mmap\n"
                                  "description=costs $5\nlog_compression=1m\n")
    assert checked(verify("--job=jobs", "--rw=write", "--size=8k", "--ioengine=psync",
                          cwd=scratch)) == 8192


def test_the_value_of_an_ignored_option_is_no_file(scratch):
    verify("--name=a", "--size=4k", "--cpus_allowed", "2", "--thread", "--description", "b",
           cwd=scratch)
    verify("--size=4k", "--group_reporting", "f", cwd=scratch)
    assert sorted(os.listdir(scratch)) == ["a.0.0", "f"]


def test_a_job_file_in_place_of_the_data_file_survives(scratch):
    (scratch / "a.fio").write_text(JOBS)
    assert "--job" in refusal("a.fio", cwd=scratch)
    assert (scratch / "a.fio").read_text() == JOBS
    assert checked(verify("--filename=a.fio", "--size=4k", cwd=scratch)) == 4096


@pytest.mark.parametrize("option", ["verify_pattern=other", "bs=512"])
def test_jobs_that_share_a_file_each_take_their_own_record(scratch, option):
    (scratch / "jobs").write_text(f"[global]\nrw=write\nfilename=f\nsize=8k\n[a]\noffset=8k\n"
                                  f"{option}\n[b]\n[c]\noffset=16k\n")
    for way in [], ["--verify_only"]:
        assert checked(verify("--job=jobs", "--state=state", *way, cwd=scratch)) == 24 * KIB


def test_reading_without_a_check_ends_with_the_last_whole_interval(scratch):
    (scratch / "f").write_bytes(bytes(10000))
    assert total(verify("--rw=read", "--verify=none", scratch / "f"), "read", "io_bytes") == 8192


def test_every_check_reads_from_the_storage(cleanup):
    disk = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))  # /tmp may be a tmpfs

    def fetched(*words):
        result = run(tool("time"), "-f%I", *command("--size=4m", "--bs=1m", *words, f"{disk}/f"))
        return int(result.stderr) * 512
    if fetched() < 4 * MIB:
        pytest.skip("needs a file system on a disk")
    assert fetched("--rw=read", "--loops=3") > 11 * MIB
    fetched("--do_verify=0")
    assert fetched("--verify_only") > 3 * MIB


@pytest.mark.parametrize("text, cause", [
    (b"[a]\r\n\r\nlatency_target=5", 'jobs:3: option "latency_target" is not supported'),
    (b"size=1m\n[a]", "jobs:1: \"size=1m\" comes before"), (b"[a\n", "jobs:1: a section's name"),
    (b"[a]\nsize", "jobs:2: size needs a value"), (b"[a]\nsize=1.5g", "not one whole number"),
    (b"[a]\ndirectory=$HOME", "variables"), (b'[a]\nfilename="f"', "without quotes"),
    (b"[global]\nsize=1m", "holds no job"), ("[a]".encode("utf-16"), "UTF-8"),
    (b"[a]\n" * 1025, "more than 1024"), (b"\n" * (MIB + 1), "1 MiB"),
    (b"[a]\ntime_based", "job a: time_based needs a runtime"),
    (b"[global]\nfilename=f\n[a]\nsize=8k\n[b]\nsize=16k", "job b would read"),
    (b"[global]\nfilename=f\nsize=8k\n[a]\nrw=write\n[b]\noffset=8k", "job b would read"),
    (b"[global]\nsize=8k\n[a]\nrw=write\nfilename=f\n[b]\nfilename=./f", "a and b overlap")],
    ids=lambda value: value if isinstance(value, str) else "")
def test_a_bad_job_file_is_named_with_its_line(scratch, text, cause):
    (scratch / "jobs").write_bytes(text)
    assert cause in refusal("--job", "jobs", cwd=scratch)


@pytest.mark.parametrize("words, cause", [
    ("", "name a FILE"), ("f g", "one FILE only"), ("--frob f", "unknown option --frob"),
    ("f --size", "needs a value"), ("--rw=trim f", "choose from write, read"),
    ("--bs=63 f", "no room for a stamp"), ("--bs=4k,8k,8k,8k f", "one for writes"),
    ("--bs=4k --verify_interval=8k f", "multiple of verify_interval"),
    ("--offset=512 f", "multiple of verify_interval"), ("--size=100 f", "less than one interval"),
    ("--size=99999999p f", "out of range"), ("--iodepth=0 f", "out of range"),
    ("--runtime=soon f", "not a time"), ("--verify=md6 f", "choose from crc32c"),
    ("--verify_pattern=0xfg f", "expected hex"), ("--verify_pattern=%o f", "%o"),
    ("--verify=none --verify_only f", "drop one"), ("--ioengine=null --do_verify=1", "no data"),
    ("--aname=x f", "needs --server"), ("--server=nowhere f", "HOST:PORT"),
    ("--numjobs=1024 --nrfiles=17 f", "16384 files"), ("--job=none", "No such file"),
    ("--rank_shift=1 --verify_only f", "needs mpirun"), ("--merge", "reports to join"),
    ("--name=a --size=4k --name=b", "--job"), ("--ioengine=null --rw=read", "nothing to read"),
    ("--state=./f --size=4k f", "both the data and the state"),
    ("--state=f --size=4k f", "both the data and the state"), ("--state=. f", "not a state file")])
def test_wrong_usage_is_one_line(scratch, words, cause):
    assert cause in refusal(*words.split(), cwd=scratch)


def test_what_cannot_be_reached_is_one_line(serve, scratch):
    os.mkfifo(scratch / "fifo")
    address = serve().address
    for words, cause in [(["no/f"], "cannot open no/f: No such file"), (["."], "Is a directory"),
                         (["--verify_only", "fifo"], "Illegal seek"),
                         (["--output=no/report", "f"], "cannot write no/report"),
                         (["--state=no/state", "f"], "cannot save no/state"),
                         (["--server=./none", "f"], "cannot connect to ./none"),
                         (["--server", address, "--aname=none", "f"], 'no export "none"'),
                         (["--server", address, "no/f"], "cannot open no/f: No such file")]:
        assert cause in refusal(*words, status=3, cwd=scratch)


def test_names_stay_text(scratch):
    path = os.fsdecode(os.fsencode(scratch) + b'/a "b"\n\x1b\xff%41')
    verify("--size=4k", "--state", scratch / "state", path)
    flip(path, 0)
    check = ["--verify_only", "--state", scratch / "state", path]
    assert errors(verify(*check, status=1))[0]["file"].endswith(r'a "b"\x0a\x1b\xff%41')
    result = run(*command(*check), status=1)
    assert "\x1b" not in result.stdout + result.stderr


def test_a_terminal_shows_progress(scratch):
    job = command("--size=1m", "--rate=64k", scratch / "f")
    status, shown = on_terminal(*job, until=lambda output: b" left" in output)
    assert re.search(rb"B/s, \d+% done, \d+:\d\d left", shown)
    assert status == 143 and shown.endswith(b"interrupted\r\n")


@pytest.mark.unsanitized
def test_memory_is_two_bytes_an_interval():
    job = command("--ioengine=null", "--rw=randwrite", "--bs=1m", "--size=64g",
                  "--output-format=json")
    result = run(tool("time"), "-f%M", *job)
    assert total(json.loads(result.stdout), "write", "io_bytes") == 64 << 30
    assert int(result.stderr) * KIB < 2 * (64 << 30) // 4096 + 8 * MIB


def test_the_manual_and_the_help_list_the_same_options():
    shown = run(*command("--help")).stdout.partition("Examples:")[0]
    page = (SOURCE / "man/ninepin-verify.1").read_text()
    items = "\n".join(line for line in page.splitlines() if line.startswith(".It Fl"))
    assert set(re.findall(r"--([a-z][a-z_-]+)", shown)) == set(re.findall(r"Fl -([a-z_-]+)", items))
    assert re.fullmatch(r"ninepin-verify [\d.]+\n", run(*command("--version")).stdout)
