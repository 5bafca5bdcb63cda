"""ninepin-verify makes the system calls and requests that its options ask for."""
import os
import re

import pytest
from disk import BLOCK, SIZE, Disk
from processes import run, tool
from verifier import checked, command, damage, flip, ranges, read_back, refusal, total, verify

KIB, MIB = 1 << 10, 1 << 20


def calls(directory, names, *words):
    """The calls of these names that a run makes on the directory or on files in it, or else all of
    them. Each is its name and its arguments."""
    trace = directory / "trace"
    run(tool("strace"), "-fy", "-s0", "-o", trace, f"-etrace={names}", *command(*words),
        cwd=directory)
    found = re.findall(r"^\d+ +(\w+)\((.*)", trace.read_text(), re.MULTILINE)
    return [(name, rest) for name, rest in found if str(directory) in rest or name[:3] == "io_"]


def names(found):
    return [name for name, _ in found]


@pytest.mark.unsanitized
@pytest.mark.parametrize("engine, expected", [
    ("sync", "lseek write write lseek read read"), ("psync", "pwrite64 pwrite64 pread64 pread64"),
    ("pvsync", "pwritev pwritev preadv preadv"), ("pvsync2", "pwritev2 pwritev2 preadv2 preadv2")])
def test_each_synchronous_engine_has_its_own_calls(scratch, engine, expected):
    traced = "lseek,read,write,pread64,pwrite64,preadv,pwritev,preadv2,pwritev2"
    assert names(calls(scratch, traced, f"--ioengine={engine}", "--size=8k", "f")) == \
        expected.split()


@pytest.mark.unsanitized
@pytest.mark.parametrize("options, expected", [
    ("--fdatasync=2", "w w d w w d"), ("--fdatasync=1 --fsync=3", "w d w d w f w d"),
    ("--sync=1 --fsync=4", "w w w w f"), ("--fsync_on_close --loops=2", "w w w w f w w w w f")])
def test_syncs_come_when_asked_for_and_after_that_of_a_new_files_directory(scratch, options,
                                                                           expected):
    job = ["--size=16k", "--do_verify=0", *options.split(), "f"]
    letters = {"pwrite64": "w", "fsync": "f", "fdatasync": "d"}
    directory, *rest = calls(scratch, ",".join(letters), *job)
    assert directory[0] == "fsync" and f"<{scratch}>" in directory[1]
    assert [letters[name] for name in names(rest)] == expected.split()
    assert names(calls(scratch, ",".join(letters), *job)) == names(rest)


def test_syncs_over_9p(scratch):
    with Disk(scratch / "socket") as disk:
        [job] = disk.verify("--fdatasync=16", "--fsync=32", "--sync=dsync")["jobs"]
    assert disk.directory_syncs == 1 and job["syncs"] == 4
    assert [request.datasync for request in disk.requests if request.kind == "Tfsync"] == \
        [1, 0, 1, 0]
    assert next(request.flags for request in disk.requests if request.kind == "Tlopen") == \
        0o10002


@pytest.mark.unsanitized
@pytest.mark.parametrize("option, flag", [("--sync=1", "O_SYNC"), ("--sync=dsync", "O_DSYNC"),
                                          ("--buffered=0", "O_DIRECT")])
def test_open_flags(scratch, option, flag):
    found = calls(scratch, "openat", option, "--size=4k", "f")
    assert any(f"|{flag}|" in rest for _, rest in found)


def test_a_synchronous_write_is_durable_without_a_sync(scratch):
    [job] = verify("--sync=dsync", "--end_fsync=0", "--do_verify=0", "--size=8k", "--state=state",
                   "f", cwd=scratch)["jobs"]
    assert job["syncs"] == 0 and ranges(scratch / "state") == [("range", 0, 8192, 1, 1)]


@pytest.mark.unsanitized
@pytest.mark.parametrize("options, drops", [
    ("--rw=read", 3), ("--rw=read --invalidate=0", 0), ("--do_verify=0", 0),
    ("--do_verify=0 --invalidate=1", 3), ("--invalidate=0", 3)])
def test_when_the_page_cache_is_dropped(scratch, options, drops):
    assert len(calls(scratch, "/fadvise", "--size=4k", "--loops=3", *options.split(), "f")) == drops


@pytest.mark.unsanitized
@pytest.mark.parametrize("batch, sizes", [(1, [1] * 16), (4, [4] * 4), (0, [8, 8])])
def test_requests_start_in_batches(scratch, batch, sizes):
    job = ["--iodepth=8", f"--iodepth_batch={batch}", "--iodepth_low=0", "--bs=128k", "--size=2m",
           "--do_verify=0", "f"]
    found = calls(scratch, "io_submit", "--ioengine=libaio", *job)
    assert [int(rest.split(", ")[1]) for _, rest in found] == sizes
    found = calls(scratch, "io_uring_enter", "--ioengine=io_uring", *job)
    assert [count for _, rest in found if (count := int(rest.split(", ")[1]))] == sizes


@pytest.mark.unsanitized
@pytest.mark.parametrize("mode, sizes", [("write", [4]), ("randwrite", [1] * 4)])
def test_random_direct_requests_start_at_once(scratch, mode, sizes):
    found = calls(scratch, "io_submit", "--ioengine=libaio", "--iodepth=8", "--direct",
                  f"--rw={mode}", "--size=16k", "--do_verify=0", "f")
    assert [int(rest.split(", ")[1]) for _, rest in found] == sizes


@pytest.mark.unsanitized
def test_requests_are_collected_in_batches(scratch):
    found = calls(scratch, "io_submit,io_getevents", "--ioengine=libaio", "--iodepth=8",
                  "--iodepth_batch=0", "--iodepth_batch_complete_min=2",
                  "--iodepth_batch_complete_max=2", "--size=48k", "--do_verify=0", "f")
    assert [int(rest.split(", ")[1]) for name, rest in found if name == "io_submit"] == [8, 2, 2]
    assert {rest.split(", ")[2] for name, rest in found if name == "io_getevents"} == {"2"}


@pytest.mark.parametrize("engine", ["libaio", "io_uring", "posixaio"])
@pytest.mark.parametrize("least, most", [(0, 0), (3, 5), (99, 1)])
def test_any_batches_move_everything(scratch, engine, least, most):
    report = verify(f"--ioengine={engine}", "--iodepth=8", "--iodepth_batch_submit=3", "--size=1m",
                    f"--iodepth_batch_complete={least}", f"--iodepth_batch_complete_max={most}",
                    "--rw=randwrite", scratch / "f")
    assert checked(report) == MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("options, call", [
    ("", "fallocate FALLOC_FL_KEEP_SIZE"), ("--direct", "fallocate FALLOC_FL_KEEP_SIZE"),
    ("--direct --ioengine=libaio --iodepth=2", "fallocate 0"), ("--fallocate=posix", "fallocate 0"),
    ("--fallocate=keep --direct --ioengine=libaio --iodepth=2", "fallocate FALLOC_FL_KEEP_SIZE"),
    ("--fallocate=truncate", "ftruncate 8192")])
def test_how_a_new_file_is_reserved(scratch, options, call):
    [(name, rest)] = calls(scratch, "fallocate,ftruncate", "--size=8k", *options.split(), "f")
    assert [name, re.split(r", |\)| <", rest)[1]] == call.split()


def test_a_file_that_was_sized_for_speed_ends_where_the_writing_did(scratch):
    report = verify("--direct", "--ioengine=libaio", "--iodepth=4", "--size=16m", "--rate=,1m",
                    "--runtime=100ms", scratch / "f")
    written = total(report, "write", "io_bytes")
    assert 0 < written == (scratch / "f").stat().st_size < 16 * MIB
    assert checked(verify("--verify_only", scratch / "f")) == written


@pytest.mark.parametrize("backlog", [0, 5])
def test_a_mixed_job_keeps_its_read_back_out_of_its_workload(scratch, backlog):
    report = verify("--rw=randrw", "--size=1m", f"--verify_backlog={backlog}", scratch / "f")
    written = total(report, "write", "io_bytes")
    assert total(report, "read", "io_bytes") + written == MIB
    assert read_back(report) == MIB + (written - written % (5 * BLOCK) if backlog else 0)
    [job] = report["jobs"]
    assert job["read"]["runtime_ns"] == job["write"]["runtime_ns"]


def test_verify_fatal_stops_at_the_first_damage(scratch):
    verify(f"--size={SIZE}", scratch / "f")
    flip(scratch / "f", 5 * BLOCK + 100), flip(scratch / "f", 9 * BLOCK + 100)
    for way in "--verify_only", "--rw=read":
        report = verify(way, "--verify_fatal", scratch / "f", status=1)
        assert (damage(report), checked(report)) == ([(5 * BLOCK, BLOCK, "corrupt")], 6 * BLOCK)


def test_every_checksum_compares_and_null_only_reads(scratch):
    for name in "md5", "sha3-512", "xxhash", "pattern":
        assert checked(verify(f"--verify={name}", "--size=8k", scratch / "f")) == 8192
    report = verify("--verify=null", "--size=8k", "--ioengine=null")
    assert (checked(report), total(report, "read", "io_bytes")) == (0, 8192)


def test_readonly_changes_nothing(scratch):
    for words in [], ["--rw=rw"], ["--rw=read", "--unlink"]:
        assert "readonly forbids" in refusal("--readonly", *words, scratch / "f")
    assert "No such file" in refusal("--readonly", "--rw=read", "--size=8k", scratch / "f",
                                     status=3)
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("server", ["local", "ninepind", "diod"])
def test_unlink_removes_files_and_a_later_job_makes_them_again(request, scratch, export, server):
    where = []
    if server == "diod":
        diod = request.getfixturevalue("diod")
        where = ["--server", diod.address, "--aname", diod.aname]
    elif server == "ninepind":
        where = ["--server", request.getfixturevalue("serve")().address]
    (scratch / "jobs").write_text("[global]\nfilename=f\nsize=8k\nunlink=1\n[a]\nrw=write\n"
                                  "numjobs=2\n[b]\nstonewall\nrw=read\n")
    assert checked(verify(*where, "--job", scratch / "jobs", cwd=export)) == 24 * KIB
    assert os.listdir(export) == []
