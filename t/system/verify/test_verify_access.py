"""The options that choose blocks keep every check exact: no false alarm, and no damage missed."""
import collections
import os
import random

import pytest
from verifier import checked, damage, errors, flip, refusal, total, trace, verify

KIB, MIB = 1 << 10, 1 << 20
SHAPES = [
    "--rw=randwrite --norandommap", "--rw=randwrite --bssplit=512/20:1536/30:16k/50",
    "--rw=randwrite --blockalign=1k --bsrange=4k-16k", "--rw=write:8k", "--rw=write:-12k",
    "--rw=randwrite --random_distribution=zipf:1.2", "--rw=randwrite --io_size=30%",
    "--rw=write --number_ios=7 --loops=2", "--rw=randwrite --io_size=900k --norandommap",
    "--rw=write --zonesize=20k --zoneskip=10k --bsrange=4k-16k",
    "--rw=randrw --bs=4k,12k", "--rw=rw --bsrange=1k-4k,8k-16k", "--rw=rw:4k --loops=3",
    "--rw=randrw --random_distribution=pareto:0.1 --loops=3",
    "--rw=randrw --random_distribution=zoned:90/2:10/98 --bssplit=2k/50:6k/50 --loops=2",
    "--rw=randwrite --nrfiles=3 --file_service_type=random --norandommap"]


@pytest.mark.parametrize("mode", [[], ["--fio", "--verify=crc32c"]], ids=["ours", "fio"])
@pytest.mark.parametrize("shape", SHAPES)
def test_what_was_written_is_checked_at_once_and_later(scratch, shape, mode):
    rng = random.Random(shape + str(mode))
    job = [*mode, "--name=j", *shape.split(), "--size=384k", f"--randseed={rng.randrange(99)}",
           f"--ioengine={rng.choice(['libaio', 'io_uring', 'posixaio'])}", "--iodepth=16"]
    report = verify(*job, "--write_iolog=log", "--state=state",
                    f"--verify_backlog={rng.choice([0, 5])}", cwd=scratch)
    writes = [entry for entry in trace(scratch / "log") if entry[2] == "write"]
    sectors = {(file, at) for _, file, _, offset, length in writes
               for at in range(offset, offset + length, 512)}
    assert errors(report) == [] and report["log"] == "" and checked(report) >= 512 * len(sectors)
    assert total(report, "write", "io_bytes") == sum(entry[4] for entry in writes)

    file, at = rng.choice(sorted(sectors))
    for known in [], ["--state=state"]:
        assert checked(verify(*job, *known, "--verify_only", cwd=scratch)) >= 512 * len(sectors)
        flip(scratch / file, at + 100)
        [(offset, length, kind)] = damage(verify(*job, *known, "--verify_only", cwd=scratch,
                                                 status=1))
        assert offset <= at < offset + length and kind == "corrupt"
        flip(scratch / file, at + 100)


@pytest.mark.parametrize("options, alone", [
    ([], True), (["--fio", "--serialize_overlap"], True), (["--fio"], False)])
def test_blocks_that_overlap_take_turns_in_a_job_that_checks(scratch, options, alone):
    """A read beside a write could find either generation. Here all blocks are the same one."""
    [job] = verify(*options, "--name=j", "--rw=randrw", "--size=64k", "--ioengine=libaio",
                   "--iodepth=16", "--random_distribution=zipf:50", cwd=scratch)["jobs"]
    assert (job["iodepth_level"]["1"] == 100) == alone


def blocks(scratch, *words):
    (scratch / "log").unlink(missing_ok=True)
    verify("--ioengine=null", "--write_iolog=log", *words, cwd=scratch)
    return [entry[3:] for entry in trace(scratch / "log")]


@pytest.mark.parametrize("mode", ["write", "randwrite"])
def test_a_split_covers_the_range_once_in_its_exact_shares(scratch, mode):
    row = 10 * 512 + 45 * 1536 + 45 * 8192
    found = blocks(scratch, f"--rw={mode}", "--bssplit=512/10:1536/:8k/", f"--size={5 * row}")
    assert collections.Counter(length for _, length in found) == {512: 50, 1536: 225, 8192: 225}
    starts, ends = zip(*sorted((offset, offset + length) for offset, length in found))
    assert starts == (0, *ends[:-1]) and (found == sorted(found)) == (mode == "write")


@pytest.mark.parametrize("theta", [0.5, 1, 1.7])
def test_zipf_follows_its_law(scratch, theta):
    found = blocks(scratch, "--rw=randwrite", f"--random_distribution=zipf:{theta}", "--size=32k",
                   "--loops=4000")
    counts = sorted(collections.Counter(found).values(), reverse=True)
    weights = [rank ** -theta for rank in range(1, 9)]
    assert [count / len(found) for count in counts] == \
        pytest.approx([weight / sum(weights) for weight in weights], abs=0.01)


def test_the_order_repeats_unless_told_not_to(scratch):
    def twice(*words):
        return [blocks(scratch, "--rw=randwrite", "--size=1m", *words) for _ in range(2)]
    for words, same in ([], True), (["--randrepeat=0"], False), \
            (["--randrepeat=0", "--randseed=5"], True):
        first, second = twice(*words)
        assert (first == second) == same and sorted(first) == sorted(second)


def test_cold_blocks_stay_right_through_more_generations_than_the_map_holds(scratch):
    report = verify("--rw=randwrite", "--bs=512", "--size=1k", "--random_distribution=zipf:15",
                    "--loops=70000", "--do_verify=0", "--state=state", "f", cwd=scratch)
    assert total(report, "write", "io_bytes") == 70000 * KIB
    assert 4 * 512 < report["jobs"][0]["laid_out_bytes"] <= 4 * KIB
    assert checked(verify("--verify_only", "--state=state", "f", cwd=scratch)) == KIB


def test_file_sizes_from_a_range_are_the_same_when_checked(scratch):
    job = ["--name=j", "--nrfiles=20", "--filesize=8k-64k"]
    written = total(verify(*job, cwd=scratch), "write", "io_bytes")
    sizes = [path.stat().st_size for path in scratch.iterdir()]
    assert sum(sizes) == written and len(set(sizes)) > 5
    assert 8192 <= min(sizes) <= max(sizes) <= 65536
    size = (scratch / "j.0.7").stat().st_size
    os.truncate(scratch / "j.0.7", size - 4096)
    assert damage(verify(*job, "--verify_only", cwd=scratch, status=1)) == \
        [(size - 4096, 4096, "missing")]


def test_a_reader_makes_its_files_by_filesize(scratch):
    assert checked(verify("--name=j", "--rw=read", "--nrfiles=2", "--filesize=8k",
                          cwd=scratch)) == 16 * KIB


def test_offset_increment_takes_the_place_of_slices(scratch):
    (scratch / "f").write_bytes(b"x" * 64 * KIB)
    job = ["--numjobs=3", "--size=8k", "--offset=4k", "--offset_increment=20k", scratch / "f"]
    assert checked(verify(*job)) == checked(verify(*job, "--rw=read")) == 24 * KIB
    data = (scratch / "f").read_bytes()
    assert [at for at in range(16) if data[at * 4096:][:4096] != b"x" * 4096] == \
        [1, 2, 6, 7, 11, 12]


def test_no_file_is_made_against_allow_file_create(scratch):
    assert "allow_file_create=0" in refusal("--allow_file_create=0", "f", cwd=scratch, status=3)
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("words, cause", [
    ("--bssplit=4k/60:8k/50", "more than 100"), ("--bssplit=4k/x", "not a percentage"),
    ("--bssplit=" + "4k:" * 65, "more than 64 parts"), ("--bssplit=" + "1" * 5000, "longer than"),
    ("--bssplit=/50", "not one whole number"), ("--random_distribution=zipf:0", "above 0"),
    ("--random_distribution=zipf:nan", "above 0"), ("--random_distribution=pareto:1", "below 1"),
    ("--random_distribution=zipf:1.2:0.5", "one number"),
    ("--random_distribution=x", "choose from"),
    ("--random_distribution=zoned:50/50", "add up to 100"),
    ("--random_distribution=zoned_abs:100/1g", "smaller than the zones"),
    ("--rw=write:100", "the skip in rw (100)"), ("--rw=randwrite --blockalign=100", "blockalign"),
    ("--zoneskip=8k", "need a zonesize"), ("--zonesize=8k --rw=randread", "only with rw=read"),
    ("--fill_device --rw=rw", "only writes"),
    ("--offset_increment=512", "offset_increment (512)"), ("--filesize=0", "raise filesize"),
    ("--numjobs=2 --offset_increment=4k --size=8k", "overlap"),
    ("--rw=randwrite --norandommap --randrepeat=0 --verify_only", "only --state"),
    ("--filename_format=x --nrfiles=2", "$filenum"), ("--write_iolog=log --numjobs=2", "one job")],
    ids=lambda value: value[:30])
def test_wrong_usage_is_one_line(scratch, words, cause):
    assert cause in refusal(*words.split(), "f", cwd=scratch)
