"""The state file of ninepin-verify, from run to run and from sync to sync."""
import random
import shutil

import pytest
import verifier
from disk import BLOCK, SIZE, Disk
from processes import SOURCE
from verifier import checked, damage, flip, patch, ranges, refusal, verify


@pytest.fixture
def state(scratch):
    return scratch / "state"


@pytest.fixture
def path(scratch):
    return scratch / "f"


def records(state):
    return [line.split()[0] for line in state.read_text().splitlines() if line[0] in "fk"]


def test_runs_with_other_patterns_and_intervals_lie_over_each_other(state, path):
    verify("--state", state, "--size=64k", "--verify_pattern=first", "--verify_interval=8k", path)
    first = path.read_bytes()
    verify("--state", state, "--offset=12k", "--size=24k", path)
    verify("--state", state, "--offset=17k", "--size=3k", "--bs=1k", "--verify_pattern=third", path)
    check = ["--verify_only", "--state", state, path]
    assert checked(verify(*check)) == checked(verify("--bs=64k", *check)) == 65536
    flip(path, 9000), flip(path, 18000), flip(path, 22000)
    patch(path, 32768, first[32768:40960])
    assert damage(verify(*check, status=1)) == [
        (8192, 1024, "corrupt"), (17408, 1024, "corrupt"), (21504, 1024, "corrupt"),
        (32768, 4096, "stale")]


def test_a_check_that_has_to_leave_a_run_out_does_not_pass(state, path):
    verify("--state", state, "--size=64k", path)
    verify("--state", state, "--bs=2300", "--size=4600", path)
    flip(path, 40000)
    check = ["--verify_only", "--state", state, path]
    report = verify(*check, status=2)
    assert checked(report) == 4600 and "verify_interval=4096" in report["log"]
    assert checked(verify("--size=4600", *check)) == 4600
    assert damage(verify("--offset=8k", *check, status=1)) == [(36864, 4096, "corrupt")]
    # Less than an interval of the first run is left after this one.
    verify("--state", state, "--bs=2300", "--size=64k", path)
    assert checked(verify(*check)) == 28 * 2300


def test_with_fios_defaults_a_reader_checks_against_the_state(state, path):
    job = ["--fio", "--name=a", f"--filename={path}", "--size=64k", "--state", state]
    verify(*job, "--rw=write")
    flip(path, 5000)
    assert damage(verify(*job, status=1)) == [(4096, 4096, "corrupt")]
    assert checked(verify(*job, "--verify=none")) == 0


def test_where_a_later_run_synced_nothing_either_may_be_there_but_nothing_else(state, path):
    verify(f"--size={SIZE}", path)
    oldest = path.read_bytes()
    verify("--state", state, path)
    old = path.read_bytes()
    verify("--state", state, "--do_verify=0", "--end_fsync=0", path)
    check = ["--verify_only", "--state", state, path]
    patch(path, BLOCK, old[BLOCK:3 * BLOCK + 1024])
    assert checked(verify(*check)) == SIZE
    flip(path, BLOCK + 700), flip(path, 5 * BLOCK + 3)
    patch(path, 7 * BLOCK, oldest[7 * BLOCK:8 * BLOCK] + bytes(BLOCK))
    assert damage(verify(*check, status=1)) == [
        (BLOCK, BLOCK, "corrupt"), (5 * BLOCK, BLOCK, "corrupt"), (7 * BLOCK, BLOCK, "stale"),
        (8 * BLOCK, BLOCK, "zeros")]


def test_a_crash_cuts_an_odd_block_at_the_sectors_of_the_storage(state, path):
    size, rng = 2300, random.Random(5)
    verify("--state", state, f"--bs={size}", f"--size={40 * size}", path)
    old = path.read_bytes()
    run = verifier.run_of(old)
    new = b"".join(verifier.interval(path, run, at, 2, size) for at in range(0, len(old), size))
    mixed = b"".join(rng.choice([old, new])[at:at + 512] for at in range(0, len(old), 512))
    path.write_bytes(mixed)
    assert checked(verify("--verify_only", "--state", state, path)) == len(old)
    patch(path, 5120, bytes(512))
    flip(path, 30 * size + 1000)
    assert [at for at, *_ in damage(verify("--verify_only", "--state", state, path, status=1))] == \
        [2 * size, 30 * size]


def test_an_odd_interval_over_another_leaves_each_to_its_own_check(state, path):
    verify("--state", state, "--size=64k", path)
    verify("--state", state, "--offset=23000", "--size=4600", "--bs=2300", path)
    report = verify("--verify_only", "--state", state, path, status=2)
    assert checked(report) == 65536 - 2 * BLOCK and "verify_interval=2300" in report["log"]
    assert checked(verify("--verify_only", "--state", state, "--offset=23000", "--size=4600",
                          path)) == 4600


def test_a_run_adds_to_a_state_of_version_1(scratch, state):
    path = shutil.copy(SOURCE / "t/data/stamps-v1-default.dat", scratch)
    shutil.copy(SOURCE / "t/data/state-v1-default.txt", state)
    verify("--state", state, "--size=4k", path)
    assert checked(verify("--verify_only", "--state", state, path)) == 8192
    flip(path, 5000)
    assert damage(verify("--verify_only", "--state", state, path, status=1)) == \
        [(BLOCK, BLOCK, "corrupt")]


def test_other_files_are_kept_and_what_is_overwritten_is_not(scratch, state, path):
    for name in "g", "f", "f", "f":
        verify("--state", state, "--size=8k", scratch / name)
    assert records(state) == ["kept", "file"]
    assert checked(verify("--verify_only", "--state", state, scratch / "g")) == 8192
    verify("--state", state, "--unlink", path)
    assert records(state) == ["kept"]


@pytest.mark.parametrize("change", ["removed", "discarded", "rewritten"])
def test_a_file_that_was_replaced_between_runs_starts_afresh(state, path, change):
    verify("--state", state, f"--size={SIZE}", path)
    {"removed": path.unlink, "discarded": lambda: patch(path, 0, bytes(SIZE)),
     "rewritten": lambda: verify(path)}[change]()
    report = verify("--state", state, "--size=8k", path)
    assert ("forgotten" in report["log"]) == (change != "removed")
    assert checked(verify("--verify_only", "--state", state, path)) == 8192


def test_records_follow_a_file_that_is_reached_another_way_and_not_a_namesake(scratch, state, path):
    (scratch / "sub").mkdir()
    verify("--state", state, "--size=16k", scratch / "sub/f")
    verify("--state", state, f"--size={SIZE}", "f", cwd=scratch)
    verify("--state", state, "--size=8k", path)
    for name, size in ("f", SIZE), (path, SIZE), (scratch / "sub/f", 16384):
        assert checked(verify("--verify_only", "--state", state, name, cwd=scratch)) == size


def test_a_damaged_state_is_started_afresh(state, path):
    verify("--state", state, "--size=16k", path)
    state.write_text(state.read_text()[:-20])
    assert "afresh" in verify("--state", state, "--size=8k", path)["log"]
    assert ranges(state) == [("range", 0, 8192, 1, 1)]


@pytest.mark.parametrize("syncing", ["--fsync=1", "--fdatasync=3", "--sync=dsync"])
def test_state_sync_catches_a_cache_that_lies_about_its_last_sync(scratch, state, syncing):
    """At each write, takes the state as a crash would leave it, and what was acknowledged."""
    moments, written, acknowledged = [], [], []

    def on_write(request, answer):
        moments.append((state.read_bytes(), bytes(disk.data), list(acknowledged)))
        (acknowledged if syncing == "--sync=dsync" else written).append(request.offset)
        return answer

    def on_sync(_, answer):
        acknowledged.extend(written)
        written.clear()
        return answer

    with Disk(scratch / "socket", write=on_write, fsync=on_sync) as disk:
        disk.verify("--rw=randwrite", "--loops=2", "--do_verify=0", syncing, "--state_sync",
                    "--state", state)
    for index in random.Random(syncing).sample(range(4, len(moments)), 12):
        saved, data, offsets = moments[index]
        state.write_bytes(saved)
        (scratch / "f").write_bytes(data)
        check = ["--verify_only", "--state", state, "f"]
        assert checked(verify(*check, cwd=scratch)) >= len(set(offsets)) * BLOCK
        last = offsets[-1]
        overwritten = offsets.count(last) == 2
        patch(scratch / "f", last, verifier.interval("f", verifier.run_of(data[last:]), last, 1)
              if overwritten else bytes(BLOCK))
        assert damage(verify(*check, cwd=scratch, status=1)) == \
            [(last, BLOCK, "stale" if overwritten else "zeros")]


def test_clones_share_the_journal(state, path):
    job = ["--numjobs=3", "--size=64k", "--state", state, path]
    verify("--rw=randwrite", "--fsync=2", "--state_sync", "--ioengine=libaio", "--iodepth=4", *job)
    assert ranges(state) == [("range", clone * 65536, 65536, 1, 1) for clone in range(3)]
    assert "needs --state" in refusal("--state_sync", path)


def test_a_cut_journal_is_read_as_far_as_it_goes_and_a_damaged_one_is_refused(scratch, state):
    path = shutil.copy(SOURCE / "t/data/stamps-v2.dat", scratch)
    text = (SOURCE / "t/data/state-v2.txt").read_text()
    last = text.splitlines(keepends=True)[-1]
    check = ["--verify_only", "--state", state, path]
    for tail in last[:-4], "\0" * 100, last.replace("4096", "8192"):
        state.write_text(text + tail)
        assert checked(verify(*check)) == 2 * BLOCK
    state.write_text(text + last.replace("4096", "8192") + last)
    assert f"state:{text.count(chr(10)) + 1}: this line is not valid" in refusal(*check)
