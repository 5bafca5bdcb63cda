"""With --fio, ninepin-verify does what the real fio does with the same words."""
import collections
import json
import os
import random

import pytest
from processes import hand_over, run, tool
from verifier import checked, command, damage, flip, moved, refusal, total, trace, verify

KIB, MIB = 1 << 10, 1 << 20
Outcome = collections.namedtuple("Outcome", "moved sizes blocks")


def both(scratch, line, files=None):
    """Runs a line with fio and with ours, each in a directory of its own that starts with
    `files`."""
    outcomes = []
    for name, program in ("fio", [tool("fio")]), ("ours", command("--fio")):
        directory = scratch / name
        (directory / "sub").mkdir(parents=True)
        for file, contents in (files or {}).items():
            (directory / file).write_bytes(contents)
        run(*program, "--output-format=json", f"--output=../{name}.json", *line.split(),
            cwd=directory)
        log = directory / "log"
        outcomes.append(Outcome(
            moved(json.loads((scratch / f"{name}.json").read_text())),
            {str(path.relative_to(directory)): path.stat().st_size for path in directory.rglob("*")
             if path.is_file() and path != log and path.suffix != ".state"},
            [entry[1:] for entry in trace(log)] if log.exists() else []))
    return outcomes


@pytest.mark.parametrize("options", [
    "--size=64k", "--filename=old --size=12k", "--rw=write --bs=1k,8k --size=64k",
    "--bs=,1k --size=16k",
    "--rw=write --size=32k --offset=1000", "--size=32k --offset=8k --loops=3",
    "--rw=write:4k --size=64k", "--rw=read:-8k --size=64k", "--rw=read:6k --bs=12k --size=120k",
    "--rw=write:100 --size=64k", "--size=64k --io_size=10k", "--rw=write --size=16k --io_size=40k",
    "--size=64k --zonemode=strided --zonesize=8k --zoneskip=16k",
    "--rw=write --size=52k --zonemode=strided --zonesize=12k --zoneskip=12k",
    "--size=64k --io_size=25%", "--size=64k --number_ios=3", "--size=16k --number_ios=3 --loops=2",
    "--size=48k --nrfiles=3", "--size=48k --nrfiles=3 --file_service_type=sequential",
    "--filesize=16k --nrfiles=2 --rw=write", "--filesize=16k --nrfiles=4 --size=24k",
    "--filesize=32k --offset=8k", "--filename=old", "--filename=old --size=50% --offset=10%",
    "--filename=old --filesize=8k", "--filename=old --filesize=8k-1m", "--filename=old --size=1m",
    "--size=64k --offset=25%", "--filename=old --size=128k --offset=50%",
    "--filename=new --nrfiles=3 --size=24k", "--directory=sub --filename=a:b --size=16k",
    "--filename_format=$filenum-$jobname --nrfiles=2 --size=16k",
    "--rw=rw --rwmixwrite=100 --size=16k", "--rw=write --overwrite=1 --size=16k --io_size=4k",
    "--bssplit=8k/100 --bs=1k --size=32k", "--bsrange=2k-2k --bs=8k --size=16k",
    "--size=16k --create_only=1"])
def test_the_same_blocks_in_the_same_order(scratch, options):
    theirs, ours = both(scratch, f"--name=j --write_iolog=log {options}", {"old": bytes(100000)})
    assert ours == theirs and (ours.blocks or "create_only" in options)


@pytest.mark.parametrize("options", ["--size=10000", "--rw=write --bs=8k --size=60k"])
def test_no_part_of_a_block_is_moved(scratch, options):
    theirs, ours = both(scratch, f"--name=j --write_iolog=log {options}")
    assert ours.blocks == theirs.blocks != []


@pytest.mark.parametrize("options", [
    "--rw=randread", "--rw=randwrite --nrfiles=2 --file_service_type=random",
    "--rw=randwrite --norandommap --random_generator=lfsr", "--rw=randrw --randrepeat=0"])
def test_the_same_blocks_in_another_order(scratch, options):
    def places(outcome):
        return [(file, offset, length) for file, _, offset, length in outcome.blocks]
    theirs, ours = both(scratch, f"--name=j --write_iolog=log --size=256k {options}")
    assert sorted(places(ours)) == sorted(places(theirs)) != places(ours)


@pytest.mark.parametrize("line", [
    "--size=16k --name=a --name=b --rw=write --name=global --bs=1k --size=8k --name=c",
    "-rw=write -size 16k -name a -numjobs=3 -filename=f",
    "--name=a --rw=write --size=16k --numjobs=3 --offset_increment=20k --filename=f",
    "--name=a --filename=old --size=25% --numjobs=4 --offset_increment=25%",
    "--name=a --filename=f --filesize=64k --numjobs=2 --offset_increment=16k",
    "--name=a --size=16k --numjobs=2 --filename_format=$jobnum-data",
    "--name=a --rw=write --size=16k --verify=md5", "--name=a --rw=write --size=16k --verify=0",
    "--name=a --rw=write --size=40k --verify=crc32c --verify_backlog=3",
    "--name=a --rw=write --size=16k --verify_pattern=0xab",
    "--name=a --rw=write --size=16k --bs=1k --verify=md5 --verify_interval=4k --offset=512",
    "--name=a --size=16k --timeout=60 --eta=never --eta-newline=1 --readonly --filename=old",
    "--size=8k --bs=1k jobs", "--section=two jobs", "jobs more"])
def test_the_same_jobs_files_and_bytes(scratch, line):
    theirs, ours = both(scratch, line, {
        "old": bytes(64 * KIB), "more": b"[three]\nrw=write\nsize=4k\n",
        "jobs": b"[global]\nname=unused\nsize=12k\n[one]\n[two]\nname=other\nrw=write\n"})
    assert ours == theirs


def test_a_sequential_mix_keeps_a_position_for_each_direction(scratch):
    for outcome in both(scratch, "--name=j --write_iolog=log --rw=rw --bs=4k,8k --size=1m"):
        for action, size in ("read", 4096), ("write", 8192):
            offsets = [block[2] for block in outcome.blocks if block[1] == action]
            assert len(offsets) > 50 and offsets == list(range(0, len(offsets) * size, size))


def null_trace(scratch, options):
    return both(scratch, f"--name=j --write_iolog=log --ioengine=null {options}")


@pytest.mark.parametrize("options", [
    "--bssplit=512/10:4k/60:64k/30", "--bssplit=1k/50:2k/:8k/", "--rwmixwrite=20 --rw=randrw",
    "--rw=randrw --rwmixread=30 --bssplit=4k/50:16k/50,32k/90:64k/10"])
def test_sizes_and_directions_come_as_often(scratch, options):
    def shares(outcome):
        counts = collections.Counter((block[1], block[3]) for block in outcome.blocks)
        return {kind: count / len(outcome.blocks) for kind, count in counts.items()
                if count > 100}  # fio cuts a block short where it meets an earlier one
    theirs, ours = null_trace(scratch, f"--size=100g --number_ios=20000 --rw=randread {options}")
    assert shares(ours) == pytest.approx(shares(theirs), abs=0.02)


@pytest.mark.parametrize("law, ranks", [
    ("zipf:1.2", [1, 2, 10]), ("zipf:0.8", [1, 2, 10]), ("pareto:0.2", [1, 10, 100]),
    ("normal", [100, 200]), ("normal:40", [100, 200]), ("random --norandommap", [100, 500])])
def test_popular_blocks_are_as_popular(scratch, law, ranks):
    """fio scatters the ranks with a hash, which merges some, so its peak is a little higher.
    The number of blocks is a prime, or it would merge many."""
    def shares(outcome):
        counts = sorted(collections.Counter(block[2] for block in outcome.blocks).values())
        return [sum(counts[-rank:]) / len(outcome.blocks) for rank in ranks]
    theirs, ours = null_trace(
        scratch, f"--size=4036k --io_size=120m --rw=randread --random_distribution={law}")
    assert ours.moved == theirs.moved and shares(ours) == pytest.approx(shares(theirs), rel=0.25)


@pytest.mark.parametrize("options", [
    "--random_distribution=zoned:50/10:30/20:20/", "--blockalign=512 --norandommap",
    "--random_distribution=zoned_abs:70/4m:30/16m"])
def test_offsets_fall_in_the_same_places(scratch, options):
    def shares(outcome):
        offsets = [block[2] for block in outcome.blocks]
        counts = collections.Counter(offset // (4 * MIB) for offset in offsets)
        counts["aligned"] = sum(offset % 4096 == 0 for offset in offsets)
        return {place: count / len(offsets) for place, count in counts.items()}
    theirs, ours = null_trace(scratch, f"--size=40m --rw=randread {options}")
    assert ours.moved == theirs.moved and shares(ours) == pytest.approx(shares(theirs), abs=0.03)


def test_fio_replays_our_iolog(scratch):
    report = verify("--fio", "--name=j", "--rw=randrw", "--size=64k", "--fsync=4",
                    "--write_iolog=log", cwd=scratch)
    replay = run(tool("fio"), "--name=j", "--read_iolog=log", "--output-format=json", cwd=scratch)
    assert moved(json.loads(replay.stdout)) == moved(report)
    actions = collections.Counter(entry[2] for entry in trace(scratch / "log"))
    assert actions["sync"] == actions["write"] // 4 > 0


@pytest.mark.parametrize("line", [
    "--directory=sub --name fio_test_file --direct=1 --rw=randwrite --bs=16k --size=1m --numjobs=4 "
    "--group_reporting --norandommap",
    "--name=fill_disk --filename=f --filesize=2m --ioengine=libaio --direct=1 --verify=0 "
    "--randrepeat=0 --bs=128K --iodepth=64 --rw=randwrite --iodepth_batch_submit=64 "
    "--iodepth_batch_complete_max=64",
    "-direct=1 -iodepth=128 -rw=randread -ioengine=libaio -bs=4k -size=1m -numjobs=1 -runtime=1000 "
    "-group_reporting -filename=iotest -name=Rand_Read_Testing",
    "--rw=write --ioengine=sync --fdatasync=1 --directory=sub --size=230000 --bs=2300 --name=mytest"
    ], ids=["aws", "google", "alibaba", "etcd"])
def test_the_disk_tests_that_others_publish(scratch, line):
    theirs, ours = both(scratch, line)
    assert ours == theirs


def test_a_job_that_reads_only_appends_and_a_mix_writes_only_its_share(scratch):
    old = random.Random(1).randbytes(40000)
    (scratch / "f").write_bytes(old)
    job = ["--fio", "--name=j", "--filename=f", "--size=64k"]
    report = verify(*job, "--numjobs=3", cwd=scratch)
    filled = (scratch / "f").read_bytes()
    assert filled.startswith(old) and len(filled) == 64 * KIB and bytes(16) not in filled
    assert sum(job["laid_out_bytes"] for job in report["jobs"]) == 64 * KIB - len(old)
    assert not any(job["verify"]["enabled"] for job in report["jobs"])

    report = verify(*job, "--rw=randrw", "--verify=crc32c", cwd=scratch)
    mixed = (scratch / "f").read_bytes()
    changed = sum(mixed[at:at + 4096] != filled[at:at + 4096] for at in range(0, 64 * KIB, 4096))
    assert 0 < changed * 4096 == total(report, "write", "io_bytes") == checked(report) < 64 * KIB


def test_fill_device_ends_well_when_the_file_system_is_full(root, scratch, cleanup):
    """The other file takes its half only after the range has been set."""
    run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", scratch)
    cleanup.callback(run, "umount", scratch)
    report = verify("--fio", "--verify=md5", "--bs=64k", "--rw=write",
                    "--name=other", "--size=512k", "--name=fill", "--fill_device", "--filename=f",
                    "--wait_for=other", "--name=check", "--stonewall", "--rw=read", "--filename=f",
                    cwd=scratch)
    assert moved(report)[1:] == [("fill", 512 * KIB, 512 * KIB), ("check", 512 * KIB, 0)]
    assert checked(report) == 3 * 512 * KIB and report["log"] == ""


def test_a_missing_file_is_laid_out_over_9p(serve, export):
    hand_over(export)
    report = verify("--fio", "--server", serve().address, "--name=j", "--size=3m", "--bs=64k")
    assert moved(report) == [("j", 3 * MIB, 0)] and (export / "j.0.0").stat().st_size == 3 * MIB


def test_a_check_that_is_asked_for_finds_damage(scratch):
    job = ["--fio", "--name=j", "--size=64k", "--verify=md5", "--verify_interval=1m"]
    verify(*job, "--rw=write", "--do_verify=0", cwd=scratch)
    flip(scratch / "j.0.0", 9000)
    for way in ["--rw=randread"], ["--rw=write", "--verify_only"]:
        assert damage(verify(*job, *way, cwd=scratch, status=1)) == [(8192, 4096, "corrupt")]


@pytest.mark.unsanitized
@pytest.mark.parametrize("options, advice", [
    ("--fio --rw=randread", {"RANDOM"}), ("--fio", {"SEQUENTIAL"}), ("--rw=randread", set()),
    ("--fio --fadvise_hint=0", set()), ("--rw=read --fadvise_hint=random", {"RANDOM"})])
def test_the_kernel_is_told_the_pattern(scratch, options, advice):
    calls = run(tool("strace"), "-f", "-e", "trace=/fadvise",
                *command("--name=j", "--size=8k", *options.split()), cwd=scratch).stderr
    assert {word for word in ("RANDOM", "SEQUENTIAL") if word in calls} == advice


@pytest.mark.unsanitized
def test_a_job_without_a_check_needs_no_memory_for_its_range():
    job = command("--fio", "--name=j", "--ioengine=null", "--rw=randwrite", "--size=100t",
                  "--number_ios=100000", "--name=k", "--stonewall", "--ioengine=null", "--size=4k")
    assert int(run(tool("time"), "-f%M", *job).stderr) * KIB < 32 * MIB


@pytest.mark.parametrize("words, cause", [
    ("", "name a job file"), ("--name=j", "give a size"), ("--name=j --size=1k", "less than one"),
    ("--name=j --size=8k --zonemode=zbd", "zonemode"), ("-name=j -hipri", "hipri"),
    ("--name=j --minimal", "minimal"), ("--name=j --rw=randread:8", "rw=randread:8"),
    ("--name=j --rw=write --size=8k --name=k --readonly", "job j: readonly forbids"),
    ("--name=j --rw=write --size=8k --filename=-", "standard input or output"),
    ("none.fio", "job file none.fio: No such file")])
def test_what_cannot_be_done_is_named_and_touches_nothing(scratch, words, cause):
    assert cause in refusal("--fio", *words.split(), cwd=scratch)
    assert os.listdir(scratch) == []


def test_clones_that_check_may_not_share_a_range(scratch):
    assert "offset_increment" in refusal("--fio", "--name=j", "--rw=write", "--size=8k",
                                         "--filename=f", "--numjobs=2", "--verify=md5", cwd=scratch)


def test_a_check_of_a_file_that_is_gone_fails_as_in_fio(scratch):
    line = ["--name=a", "--size=64k", "--rw=read", "--verify=crc32c"]
    assert damage(verify("--fio", *line, cwd=scratch, status=1)) == [(0, 64 * KIB, "missing")]
    assert os.listdir(scratch) == []
    run(tool("fio"), *line, cwd=scratch, status=1)


@pytest.mark.parametrize("mode", [[], ["--fio"]])
def test_create_only_makes_a_file_of_the_size(scratch, mode):
    report = verify(*mode, "--name=a", "--rw=write", "--size=64k", "--create_only=1", cwd=scratch)
    assert (moved(report), (scratch / "a.0.0").stat().st_size) == ([("a", 0, 0)], 64 * KIB)
