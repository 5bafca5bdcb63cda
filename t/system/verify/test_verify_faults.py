"""ninepin-verify when things fail: full disks, lying and dying servers, interrupts and kills."""
import errno
import json
import random
import resource
import signal
import socket
import subprocess

import pytest
import verifier
import wire
from disk import BLOCK, SIZE, Disk
from processes import run, wait_for
from verifier import (checked, command, damage, errors, flip, patch, ranges, refusal, total,
                      verify)


@pytest.fixture
def disk(scratch, cleanup):
    return cleanup.enter_context(Disk(scratch / "socket"))


@pytest.fixture
def state(scratch):
    return scratch / "state"


def test_the_queue_is_full_and_never_overlaps(disk):
    batch, batches, answer = [], [], disk.answer

    def hold_back(request):
        """Answers writes only 16 at a time, last first."""
        if request.kind != "Twrite":
            return answer(request)
        batch.append(request)
        if len(batch) < 16:
            return b""
        batches.append([batch.pop() for _ in range(16)])
        return b"".join(answer(write) for write in batches[-1])
    disk.answer = hold_back
    report = disk.verify("--rw=randwrite", "--iodepth=16", "--iodepth_low=0", "--loops=3")
    assert checked(report) == 3 * SIZE
    assert [len({write.offset for write in writes}) for writes in batches] == [16] * 12
    offsets = [write.offset for writes in batches[:4] for write in writes]
    assert offsets != sorted(offsets) == list(range(0, SIZE, BLOCK))


def test_short_transfers_are_completed(disk):
    rng = random.Random(1)
    disk.on_write = lambda request: {
        "count": disk.store(request.offset, request.data[:rng.randrange(1, 9000)])}
    disk.lies["read"] = lambda _, answer: {"data": answer["data"][:rng.randrange(1, 9000)]}
    report = disk.verify("--rw=randwrite", "--bsrange=4k-32k", "--iodepth=8", "--loops=2")
    assert checked(report) == total(report, "write", "io_bytes") == 2 * SIZE


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("go_on", ["none", "write"])
def test_a_failed_write_leaves_its_range_unknown(disk, state, code, go_on):
    def fail(request, answer):
        if request.offset != 10 * BLOCK:
            return answer
        disk.store(request.offset + 100, b"rubbish")
        return code
    disk.lies["write"] = fail
    report = disk.verify("--continue_on_error", go_on, "--state", state, status=3)
    good = 10 * BLOCK if go_on == "none" else SIZE - BLOCK
    assert (report["jobs"][0]["error"], errors(report), checked(report)) == (code, [], good)
    assert f"cannot write 4096 bytes at offset {10 * BLOCK} of f" in report["log"]
    assert ("unknown", 10 * BLOCK, BLOCK) in ranges(state)
    assert checked(disk.verify("--verify_only", "--state", state)) == good


def test_a_failed_sync_vouches_for_nothing_even_after_a_good_one(disk, state):
    def fail_second(_, answer):
        if disk.count("Tfsync") != 2:
            return answer
        disk.store(16 * BLOCK, bytes(16 * BLOCK))
        return errno.EIO
    disk.lies["fsync"] = fail_second
    report = disk.verify("--fsync=16", "--continue_on_error=io", "--state", state, status=3)
    assert (report["jobs"][0]["error"], errors(report)) == (errno.EIO, [])
    assert "cannot sync f: Input/output error" in report["log"]
    assert ranges(state) == [("range", 0, 16 * BLOCK, 1, 1), ("unknown", 16 * BLOCK, 16 * BLOCK),
                             ("range", 32 * BLOCK, 32 * BLOCK, 1, 1)]


def test_a_failed_close_vouches_for_nothing_that_was_not_synced(disk, state, scratch):
    def lose_the_rest(request, answer):
        if disk.count("Twrite") != 64 or len(disk.data) < SIZE:
            return answer
        del disk.data[40 * BLOCK:]
        return errno.ENOSPC
    disk.lies["clunk"] = lose_the_rest
    (scratch / "jobs").write_text("[a]\nrw=write\nfsync=40\nend_fsync=0\ndo_verify=0\n"
                                  "[b]\nstonewall\n")
    report = disk.verify("--job", scratch / "jobs", "--state", state, status=3)
    assert (errors(report), checked(report)) == ([], 40 * BLOCK)
    assert ranges(state) == [("range", 0, 40 * BLOCK, 1, 1), ("unknown", 40 * BLOCK, 24 * BLOCK)]


@pytest.mark.parametrize("operation", ["lopen", "read", "fsync", "clunk"])
def test_any_error_reaches_the_exit_status(disk, operation):
    disk.lies[operation] = lambda *_: errno.EIO
    result = run(*command("--server", disk.address, "--size=8k", "f"), status=3)
    assert "f: Input/output error" in result.stderr and "bad data" not in result.stdout


def test_reading_goes_on_past_an_error_if_asked_to(disk):
    disk.verify()
    disk.data[20 * BLOCK] ^= 1
    disk.lies["read"] = lambda request, answer: errno.EIO if request.offset == BLOCK else answer
    report = disk.verify("--verify_only", "--continue_on_error=read", status=3)
    assert damage(report) == [(20 * BLOCK, BLOCK, "corrupt")] and checked(report) == SIZE - BLOCK
    assert checked(disk.verify("--verify_only", status=3)) == BLOCK


@pytest.mark.parametrize("options, generations", [
    ([], 2), (["--continue_on_error=verify"], 3), (["--do_verify=0", "--verify_backlog=5"], 2)])
def test_a_dropped_write_is_stale(disk, options, generations):
    store = disk.store
    disk.store = lambda offset, data: \
        len(data) if (offset, verifier.generation_of(data)) == (BLOCK, 2) else store(offset, data)
    [error] = errors(disk.verify("--loops=3", *options, status=1))
    assert (error["offset"], error["kind"], error["found_generation"]) == (BLOCK, "stale", 1)
    assert verifier.generation_of(disk.data) == generations


@pytest.mark.parametrize("answer, status, found", [
    ({}, 1, [(BLOCK, BLOCK, "zeros")]), (errno.ENOSPC, 3, []),
    (b"\xff" * 64, 3, [(BLOCK, BLOCK, "zeros")])], ids=["good", "failed", "lost"])
def test_a_sync_decides_whether_unsynced_data_is_bad(disk, answer, status, found):
    store = disk.store
    disk.store = lambda offset, data: len(data) if offset == BLOCK else store(offset, data)
    disk.lies["fsync"] = lambda *_: answer
    report = disk.verify("--verify_backlog=4", "--do_verify=0", status=status)
    assert (damage(report), disk.count("Twrite")) == (found, 4)
    assert checked(report) == (3 + len(found)) * BLOCK


def test_a_mixed_job_checks_its_reads_as_it_goes(disk):
    def spoil_first(_, answer):
        return {"data": bytes(BLOCK)} if disk.count("Tread") == 1 else answer
    disk.lies["read"] = spoil_first
    assert [kind for *_, kind in damage(disk.verify("--rw=randrw", status=1))] == ["zeros"]


@pytest.mark.parametrize("operation, lie, cause", [
    ("write", lambda request, _: {"count": len(request.data) + 1}, "more than was asked"),
    ("write", lambda *_: {"count": 0}, "Input/output error"),
    ("write", lambda *_: 1 << 30, "Input/output error"),
    ("write", lambda *_: None, "does not answer"),
    ("read", lambda _, answer: {"data": answer["data"] * 2}, "more than was asked"),
    ("read", lambda request, _: wire.encode("Rread", request.tag + 99), "not made"),
    ("read", lambda request, _: wire.encode("Rwrite", request.tag), "wrong type"),
    ("read", lambda *_: b"\xff" * 64, "not 9P2000.L")])
def test_a_lying_server_is_an_io_error(disk, operation, lie, cause):
    disk.lies[operation] = lie
    timeout = ["--timeout=3"] if cause == "does not answer" else []
    report = disk.verify("--iodepth=4", *timeout, status=3)
    assert cause in report["log"] and errors(report) == []


def test_after_a_crash_synced_data_must_be_there_and_the_rest_may_be_old(disk, state):
    def crash(request, answer):
        if disk.count("Twrite") == 64 + 24:
            disk.peer.shutdown(socket.SHUT_RDWR)
        return answer
    disk.lies["write"] = crash
    report = disk.verify("--loops=2", "--do_verify=0", "--fsync=16", "--state", state, status=3)
    assert report["jobs"][0]["error"] == errno.ENOTCONN and report["log"].count("\n") == 1
    assert ranges(state) == [("range", 0, 16 * BLOCK, 2, 2), ("range", 16 * BLOCK, 8 * BLOCK, 2, 1),
                             ("range", 24 * BLOCK, 40 * BLOCK, 1, 1)]

    def roll_back(index, length):
        old = verifier.interval("f", verifier.run_of(disk.data), index * BLOCK, 1)
        disk.store(index * BLOCK, old[:length])
    roll_back(17, BLOCK), roll_back(18, 1024)
    assert checked(disk.verify("--verify_only", "--state", state)) == SIZE
    roll_back(15, BLOCK)
    disk.data[20 * BLOCK + 999] ^= 1
    disk.store(40 * BLOCK, bytes(BLOCK))
    assert damage(disk.verify("--verify_only", "--state", state, status=1)) == [
        (15 * BLOCK, BLOCK, "stale"), (20 * BLOCK, BLOCK, "corrupt"), (40 * BLOCK, BLOCK, "zeros")]


def test_data_that_was_never_synced_may_be_old_but_not_damaged(scratch, state):
    path, rng = scratch / "f", random.Random(2)
    verify(f"--size={SIZE}", path)
    old = path.read_bytes()
    verify("--do_verify=0", "--end_fsync=0", "--state", state, path)
    assert ranges(state) == [("range", 0, SIZE, 1, 0)]
    path.write_bytes(path.read_bytes()[:-BLOCK - 512])
    patch(path, 0, old[:BLOCK + 1024])
    patch(path, 5 * BLOCK, bytes(BLOCK) + rng.randbytes(BLOCK))
    assert checked(verify("--verify_only", "--state", state, path)) == SIZE - 6 * BLOCK
    flip(path, 10 * BLOCK + 9), flip(path, 12 * BLOCK + 999)
    assert damage(verify("--verify_only", "--state", state, path, status=1)) == \
        [(10 * BLOCK, BLOCK, "corrupt"), (12 * BLOCK, BLOCK, "corrupt")]
    path.write_bytes(old)
    assert "checked nothing" in verify("--verify_only", "--state", state, path, status=3)["log"]


def test_one_job_with_nothing_synced_does_not_fail_the_others(scratch, state):
    job = ["--size=8k", "--numjobs=2", "--state", state, scratch / "f"]
    verify("--do_verify=0", "--end_fsync=0", *job)
    patch(scratch / "f", 0, bytes(8192))
    report = verify("--verify_only", *job)
    assert (checked(report), total(report, "verify", "unchecked_bytes")) == (8192, 8192)


def start(cleanup, state, *words):
    """A long job, once it has made something durable."""
    writer = cleanup.enter_context(subprocess.Popen(
        command("--output-format=json", "--state", state, "--size=2m", "--bsrange=4k-32k",
                "--rw=randwrite", "--iodepth=8", "--fsync=20", "--time_based", "--runtime=10m",
                *words), stdout=subprocess.PIPE))
    cleanup.callback(writer.kill)
    wait_for(lambda: any(line[-1] for line in ranges(state)), "a sync")
    return writer


def assert_state_holds(state, path):
    durable = [line for line in ranges(state) if line[-1]]
    report = verify("--verify_only", "--state", state, path)
    assert checked(report) >= sum(length for _, _, length, *_ in durable) > 0
    patch(path, durable[-1][1], bytes(BLOCK))
    assert damage(verify("--verify_only", "--state", state, path, status=1)) == \
        [(durable[-1][1], BLOCK, "zeros")]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_the_state_holds_when_the_writer_is_ended(scratch, state, cleanup, signal_number):
    writer = start(cleanup, state, scratch / "f")
    writer.send_signal(signal_number)
    output = writer.communicate()[0]
    if signal_number == signal.SIGINT:
        assert writer.returncode == 130 and total(json.loads(output), "write", "io_bytes") > 0
        assert all(written == durable for *_, written, durable in ranges(state))
    assert_state_holds(state, scratch / "f")


def test_the_state_holds_when_the_server_is_killed(serve, export, state, cleanup):
    server = serve()
    writer = start(cleanup, state, "--server", server.address, "f")
    server.kill()
    assert errors(json.loads(writer.communicate()[0])) == [] and writer.returncode == 3
    assert_state_holds(state, export / "f")


@pytest.fixture
def small_export(root, export, cleanup):
    run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", export)
    cleanup.callback(run, "umount", "-l", export)
    return export


def test_a_full_disk_that_a_mount_reports_late_is_no_bad_data(small_export, serve, mount):
    report = verify("--size=3m", "--bs=16k", "--fsync=7", "--continue_on_error=write",
                    mount(serve()).path / "f", status=3)
    assert (report["jobs"][0]["error"], errors(report)) == (errno.ENOSPC, [])
    assert 0 < checked(report) <= 1 << 20


@pytest.mark.parametrize("options", ["--verify_backlog=1 --do_verify=0",
                                     "--verify_backlog=4 --rw=randwrite"])
def test_a_backlog_that_is_read_before_the_error_comes_is_no_bad_data(small_export, serve, mount,
                                                                      options):
    report = verify("--size=3m", "--bs=16k", *options.split(), "--continue_on_error=write",
                    mount(serve()).path / "f", status=3)
    assert (report["jobs"][0]["error"], errors(report)) == (errno.ENOSPC, [])


@pytest.mark.parametrize("engine", ["psync", "libaio", "io_uring", "9P"])
def test_a_full_disk_is_no_bad_data(small_export, serve, state, engine):
    where = ["--server", serve().address, "f"] if engine == "9P" else \
        [f"--ioengine={engine}", small_export / "f"]
    report = verify("--size=3m", "--rw=randwrite", "--bs=24k", "--iodepth=4", "--loops=2",
                    "--continue_on_error=write", "--state", state, *where, status=3)
    assert (report["jobs"][0]["error"], errors(report)) == (errno.ENOSPC, [])
    assert checked(report) == total(report, "write", "io_bytes") > 0
    assert report["log"].count("\n") < 40
    assert checked(verify("--verify_only", "--state", state, *where)) > 0


def test_a_write_cut_in_mid_sector_is_no_bad_data(scratch, state):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70000, 70000))
    report = verify("--size=1m", "--bs=16k", "--state", state, scratch / "f", status=3,
                    preexec_fn=limit)
    assert (report["jobs"][0]["error"], errors(report), checked(report)) == (errno.EFBIG, [], 65536)
    assert checked(verify("--verify_only", "--state", state, scratch / "f")) == 65536


def test_a_state_that_does_not_fit_is_refused(scratch, state):
    verify("--size=8k", "--numjobs=2", "--state", state, scratch / "f")
    check = ["--verify_only", "--state", state]
    assert "not checked" in verify(*check, "--size=8k", scratch / "f")["log"]
    assert "has no record of" in refusal(*check, scratch / "g")
    text = state.read_text()
    for changed, cause in [(text.replace(" 1 1\n", " 1 0\n"), "damaged"), (text[:-20], "damaged"),
                           (text.replace("state 2", "state 3"), "version"), ("", "not a state")]:
        state.write_text(changed)
        assert cause in refusal(*check, scratch / "f")
    state.write_text("precious")
    assert "choose another name" in refusal("--state", state, scratch / "f")
    assert state.read_text() == "precious"
