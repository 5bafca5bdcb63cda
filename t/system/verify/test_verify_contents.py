"""What ninepin-verify writes is what its manual says, and leaves no place for a loss to hide."""
import lzma
import os
import random
import shutil

import pytest
import verifier
from processes import SOURCE
from trouble import Faulty
from verifier import checked, damage, errors, flip, patch, verify

INTERVAL, COUNT = 4096, 32
SIZE = INTERVAL * COUNT


def test_the_data_is_what_the_manual_says(scratch):
    path, runs = scratch / "f", []
    for length in INTERVAL, 512, 2300, 100:
        verify("--loops=2", f"--size={3 * length}", f"--bs={length}", path)
        data = path.read_bytes()
        runs.append(verifier.run_of(data))
        for at in 0, 2 * length:
            assert data[at:at + length] == verifier.interval(path, runs[-1], at, 2, length)
    assert runs == sorted(set(runs))


def test_the_data_does_not_compress(scratch):
    verify("--size=2m", "--bs=64k", scratch / "f")
    data = (scratch / "f").read_bytes()
    assert len(lzma.compress(data, preset=3)) > 0.995 * len(data)


@pytest.mark.parametrize("name, options", [
    ("v1", ["--verify_interval=1k", "--verify_pattern=version 1"]), ("v1-default", [])])
def test_samples_of_version_1_still_check(scratch, name, options):
    path = shutil.copy(SOURCE / f"t/data/stamps-{name}.dat", scratch)
    half = os.path.getsize(path) // 2
    ways = ["--state", SOURCE / f"t/data/state-{name}.txt"], options
    for known in ways:
        assert checked(verify("--verify_only", *known, path)) == 2 * half
    flip(path, half + 600)
    for known in ways:
        assert damage(verify("--verify_only", *known, path, status=1)) == [(half, half, "corrupt")]


def test_the_sample_of_version_2_still_checks(scratch):
    """Its state has a kept record, and knows of the second interval's newer data by the journal."""
    path = shutil.copy(SOURCE / "t/data/stamps-v2.dat", scratch)
    by_state = ["--verify_only", "--state", SOURCE / "t/data/state-v2.txt", path]
    assert checked(verify(*by_state)) == 2 * INTERVAL
    assert checked(verify("--verify_only", "--offset=4k", path)) == INTERVAL
    with open(path, "rb") as file:
        last_run = verifier.run_of(file.read()[INTERVAL:])
    patch(path, 0, bytes(512))
    patch(path, INTERVAL, verifier.interval("stamps-v2.dat", last_run, INTERVAL, 1))
    assert damage(verify(*by_state, status=1)) == \
        [(0, INTERVAL, "zeros"), (INTERVAL, INTERVAL, "stale")]


@pytest.mark.parametrize("pattern", [[], ["--verify_pattern=0x55aa"]], ids=["random", "pattern"])
@pytest.mark.parametrize("size", [64, 511, 513, 1023, 2300, 70001])
def test_blocks_that_are_no_multiple_of_512(scratch, size, pattern):
    rng, path, state = random.Random(size), scratch / "f", ["--state", scratch / "state"]
    report = verify(f"--bsrange={size}-{3 * size}", f"--size={20 * size + 7}", "--rw=randrw",
                    "--ioengine=libaio", "--iodepth=4", *pattern, *state, path)
    assert path.stat().st_size == 20 * size <= checked(report)
    places = [rng.randrange(size) + 3 * size, 8 * size - 1, 12 * size]
    for at in places:
        flip(path, at)
    patch(path, 15 * size, path.read_bytes()[:size])
    expected = [(at - at % size, size, "corrupt") for at in places]
    expected.append((15 * size, size, "misplaced"))
    for known in state, [f"--bs={size}", *pattern]:
        assert damage(verify("--verify_only", *known, path, status=1)) == expected
    assert f"verify_interval={size}" in verify("--verify_only", *pattern, path, status=2)["log"]


@pytest.mark.parametrize("blocks", ["--bs=1", "--bs=47", "--bsrange=3-900"])
def test_blocks_too_short_for_a_stamp_are_still_written(scratch, blocks):
    report = verify(blocks, "--size=2820", "--verify=none", scratch / "f")
    data = (scratch / "f").read_bytes()
    assert verifier.total(report, "write", "io_bytes") == len(data) == 2820
    assert len(set(data)) > 250


class Place:
    """A faulty file system, as one engine reaches it. `store` has the files behind it."""

    def __init__(self, faulty, where, prefix, seed):
        self.store, self.where, self.prefix = faulty.store, where, prefix
        self.rng = random.Random(seed)

    def verify(self, *words, names=("f",), **options):
        files = ":".join(self.prefix + name for name in names)
        return verify(*self.where, "--iodepth=4", f"--filename={files}", *words, **options)

    def plant(self, fault, start, end):
        (self.store / fault).unlink(missing_ok=True)
        (self.store / fault).symlink_to(f"{start} {end}")


@pytest.fixture(params=[*verifier.ENGINES, "9P"])
def place(request, scratch, export, cleanup, serve):
    faulty = cleanup.enter_context(Faulty(scratch, export))
    if request.param == "9P":
        faulty.store.chmod(0o777)
        return Place(faulty, ["--server", serve().address], "", request.node.name)
    return Place(faulty, [f"--ioengine={request.param}"], f"{export}/", request.node.name)


def test_reads_and_overwrites_that_leave_out_their_last_bytes(place):
    rng = place.rng
    for fault in ".stale", ".skip":
        for _ in range(3):
            block = rng.choice([1, 2, 8]) * INTERVAL
            end = rng.randrange(2, SIZE // block + 1) * block
            job = [f"--size={SIZE}", f"--bs={block}", f"--rw={rng.choice(['write', 'randwrite'])}"]
            place.verify(*job)
            place.plant(fault, end - rng.randrange(16, 480), end)
            assert damage(place.verify(*job, status=1)) == [(end - INTERVAL, INTERVAL, "corrupt")]
            (place.store / fault).unlink()


def test_any_16_bytes_from_elsewhere(place):
    rng, names = place.rng, ("f", "g")
    place.verify(f"--size={2 * SIZE}", names=names)
    old = (place.store / "f").read_bytes()
    place.verify(f"--size={2 * SIZE}", names=names)
    good, other = [(place.store / name).read_bytes() for name in names]
    intervals = range(0, SIZE, 2 * INTERVAL)
    for start in intervals:
        length = rng.choice([16, rng.randrange(16, 400)])
        at = start + rng.choice([0, 24, 512, INTERVAL - length, rng.randrange(INTERVAL - length)])
        source = rng.choice([old, other, good[INTERVAL:]])
        patch(place.store / "f", at, source[at:at + length])
    for way in "--verify_only", "--rw=randread":
        found = damage(place.verify(way, status=1))
        assert [(at, length) for at, length, _ in found] == [(at, INTERVAL) for at in intervals]


def swap(one, other):
    data = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(data)


def test_namesakes_that_have_changed_places(place):
    names, size = ("a/f", "b/f"), place.rng.randrange(1, COUNT) * INTERVAL
    for name in "ab":
        (place.store / name).mkdir()
        (place.store / name).chmod(0o777)
    place.verify(f"--size={2 * size}", names=names)
    swap(*(place.store / name for name in names))
    found = errors(place.verify("--verify_only", names=names, status=1))
    one, other = (place.prefix + name for name in names)
    assert [(error["file"], error["length"], error["meant_file"]) for error in found] == \
        [(one, size, other), (other, size, one)]


def test_a_swap_shows_in_one_file_alone_and_a_copy_or_a_move_does_not(scratch):
    paths = [scratch / name / "data/f" for name in "abc"]
    for path in paths:
        path.parent.mkdir(parents=True)
        verify("--size=8k", path)
    for other in paths[1:]:
        swap(paths[0], other)
        [error] = errors(verify("--verify_only", paths[0], status=1))
        assert (error["kind"], error["meant_file"]) == ("misplaced", str(other))
    verify(paths[1])
    shutil.copy(paths[1], paths[0])
    assert "another path" in verify("--verify_only", paths[0])["log"]
    paths[1].unlink()
    assert checked(verify("--verify_only", paths[0])) == 8192


def test_readers_that_share_a_file_check_every_slice(place):
    rng = place.rng
    clones, size = rng.randrange(2, 6), rng.randrange(1, 9) * INTERVAL
    job = [f"--numjobs={clones}", f"--size={size}"]
    place.verify(*job)
    at = rng.randrange(size, clones * size)
    flip(place.store / "f", at)
    report = place.verify(*job, f"--rw={rng.choice(['read', 'randread'])}", status=1)
    assert damage(report) == [(at - at % INTERVAL, INTERVAL, "corrupt")]


def test_readers_share_the_slices_that_there_are(scratch):
    verify("--numjobs=2", "--size=8k", scratch / "f")
    report = verify("--rw=read", "--numjobs=3", "--size=8k", scratch / "f")
    assert checked(report) == 3 * 8192 and "holds 2 of 3 slices" in report["log"]


def test_a_reader_does_not_remake_a_file_that_has_vanished(place):
    count, size = place.rng.randrange(2, 6), place.rng.randrange(1, 9) * INTERVAL
    job = ["--rw=read", f"--nrfiles={count}", f"--size={count * size}"]
    place.verify(*job)
    name = f"f.{place.rng.randrange(count)}"
    (place.store / name).unlink()
    [error] = errors(place.verify(*job, status=1))
    assert (error["file"], error["length"], error["kind"]) == (place.prefix + name, size, "missing")
    assert not (place.store / name).exists()


def test_nor_the_file_of_one_clone(scratch):
    job = ["--rw=read", "--name=a", "--numjobs=3", "--size=8k"]
    verify(*job, cwd=scratch)
    (scratch / "a.0.0").unlink()
    assert damage(verify(*job, cwd=scratch, status=1)) == [(0, 8192, "missing")]


def test_a_later_job_or_run_leaves_the_rest_in_the_state(place, scratch):
    rng, state = place.rng, ["--state", scratch / "state"]
    age = ["rw=randwrite", "rate=,256k", "runtime=30ms"]
    (scratch / "jobs").write_text("[fill]\nrw=write\n[age]\nstonewall\n" + "\n".join(age))
    place.verify("--job", scratch / "jobs", f"--size={SIZE}", *state)
    for later in [], [f"--{option}" for option in age], ["--size=8k", "--bs=512"]:
        if later:
            place.verify(*later, *state, f"--randseed={rng.randrange(99)}")
        assert checked(place.verify("--verify_only", *state)) == SIZE
        good = (place.store / "f").read_bytes()
        at = rng.randrange(COUNT) * INTERVAL
        patch(place.store / "f", at, bytes(SIZE - at))
        assert damage(place.verify("--verify_only", *state, status=1)) == [(at, SIZE - at, "zeros")]
        patch(place.store / "f", 0, good)
