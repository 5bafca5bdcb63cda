"""ninepin-verify misses nothing: planted damage is found, placed and named."""
import errno
import random
import shutil

import pytest
import verifier
from processes import run
from verifier import SECTOR, checked, command, damage, errors, flip, patch, refusal, verify

INTERVAL, COUNT = 4096, 48
SIZE = INTERVAL * COUNT


class Scene:
    """A file of two generations, with what it held before and a newer file beside it."""

    def __init__(self, directory):
        self.path, self.other = directory / "f", directory / "other"
        self.state = directory / "state"
        verify("--size", SIZE, self.path)
        self.old_run = self.path.read_bytes()
        verify("--loops=2", "--state", self.state, self.path)
        self.good = self.path.read_bytes()
        verify("--size", SIZE, self.other)

    def old_generation(self, at):
        return verifier.interval(self.path, verifier.run_of(self.good), at, 1)

    # Each plants damage in the interval at `at`, and returns its kind and its details.

    def flip_at(self, rng, offset):
        bit = 1 << rng.randrange(8)
        flip(self.path, offset, bit)
        return "corrupt", {"bits": 1, "first_bad": offset, "expected_byte": self.good[offset],
                           "found_byte": self.good[offset] ^ bit}

    def bit_in_body(self, rng, at):
        return self.flip_at(rng, at + rng.randrange(8) * SECTOR + rng.randrange(48, SECTOR))

    def bit_in_stamp(self, rng, at):
        return self.flip_at(rng, at + rng.randrange(48))

    def bit_in_tag(self, rng, at):
        return self.flip_at(rng, at + rng.randrange(1, 8) * SECTOR + rng.randrange(24))

    def zeroed(self, rng, at):
        patch(self.path, at, bytes(INTERVAL))
        return "zeros", {}

    def zeroed_sector(self, rng, at):
        offset = at + rng.randrange(8) * SECTOR
        patch(self.path, offset, bytes(SECTOR))
        return "zeros", {"first_bad": offset}

    def earlier_run(self, rng, at):
        patch(self.path, at, self.old_run[at:at + INTERVAL])
        return "stale", {}

    def earlier_generation(self, rng, at):
        patch(self.path, at, self.old_generation(at))
        return "stale", {"expected_generation": 2, "found_generation": 1}

    def older(self, rng, at):
        return rng.choice([self.old_run[at:at + INTERVAL], self.old_generation(at)])

    def stale_sector(self, rng, at):
        start = rng.randrange(1, 7) * SECTOR
        patch(self.path, at + start, self.older(rng, at)[start:start + SECTOR])
        return "stale", {"first_bad": at + start}

    def tear(self, rng, at):
        cut = rng.randrange(1, 8) * SECTOR
        start, end = rng.choice([(0, cut), (cut, INTERVAL)])
        patch(self.path, at + start, self.older(rng, at)[start:end])
        return "torn", {"first_bad": at + start}

    def other_offset(self, rng, at):
        source = (at + rng.randrange(1, COUNT) * INTERVAL) % SIZE
        patch(self.path, at, self.good[source:source + INTERVAL])
        return "misplaced", {"meant_file": str(self.path), "meant_offset": source}

    def other_sector(self, rng, at):
        offset = at + rng.randrange(8) * SECTOR
        source = (offset + rng.randrange(1, SIZE // SECTOR) * SECTOR) % SIZE
        patch(self.path, offset, self.good[source:source + SECTOR])
        return "misplaced", {"first_bad": offset, "meant_offset": source}

    def other_file(self, rng, at):
        patch(self.path, at, self.other.read_bytes()[at:at + INTERVAL])
        return "misplaced", {"meant_file": str(self.other), "meant_offset": at}


@pytest.fixture
def scene(scratch):
    return Scene(scratch)


@pytest.mark.parametrize("plant", [
    "bit_in_body", "bit_in_stamp", "bit_in_tag", "zeroed", "zeroed_sector", "earlier_run",
    "earlier_generation", "stale_sector", "tear", "other_offset", "other_sector", "other_file"])
def test_planted_damage_is_placed_and_named(scene, plant):
    rng = random.Random(plant)
    ways = [["--verify_only", "--loops=2"], ["--verify_only", "--state", scene.state],
            ["--rw=randread", "--bsrange=4k-32k", "--ioengine=io_uring", "--iodepth=8", "--state",
             scene.state]]
    for first in 0, 1:
        scene.path.write_bytes(scene.good)
        places = sorted({first, COUNT - 1, *rng.sample(range(4, COUNT - 2, 2), 10)})
        planted = [(index * INTERVAL, *getattr(scene, plant)(rng, index * INTERVAL))
                   for index in places]
        for way in ways:
            report = verify(*way, scene.path, status=1)
            assert damage(report) == [(at, INTERVAL, kind) for at, kind, _ in planted]
            for error, (_, _, details) in zip(errors(report), planted):
                assert {key: error[key] for key in details} == details
            assert checked(report) == SIZE


def test_one_changed_byte_is_printed_with_its_interval(scene):
    flip(scene.path, 70000, 0x81)
    result = run(*command("--verify_only", scene.path), status=1)
    assert f"{scene.path}: offset 69632, length 4096: corrupt: 2 bits differ, first in byte 70000" \
        in result.stdout


def test_neighbours_of_one_kind_are_merged(scene):
    patch(scene.path, 4 * INTERVAL, bytes(3 * INTERVAL) + scene.old_run[7 * INTERVAL:9 * INTERVAL])
    patch(scene.path, 20 * INTERVAL, scene.good[:2 * INTERVAL] + scene.good[:INTERVAL])
    for index in 30, 31:
        flip(scene.path, index * INTERVAL + 100, 7)
    for way in ["--verify_only"], ["--rw=randread"]:
        report = verify(*way, scene.path, status=1)
        assert [(at // INTERVAL, size // INTERVAL, kind) for at, size, kind in damage(report)] == [
            (4, 3, "zeros"), (7, 2, "stale"), (20, 2, "misplaced"), (22, 1, "misplaced"),
            (30, 2, "corrupt")]
        assert errors(report)[-1]["bits"] == 6


@pytest.mark.parametrize("way", ["--verify_only", "--rw=read", "--rw=randread"])
@pytest.mark.parametrize("end", [10 * INTERVAL, 10 * INTERVAL + 1000])
def test_a_lost_end_is_missing(scene, way, end):
    scene.path.write_bytes(scene.good[:end])
    for known in ["--size", SIZE], ["--state", scene.state]:
        assert damage(verify(way, *known, scene.path, status=1)) == \
            [(10 * INTERVAL, SIZE - 10 * INTERVAL, "missing")]


def test_an_end_within_an_interval_is_missing_without_a_size(scene):
    scene.path.write_bytes(scene.good[:-1])
    assert damage(verify("--verify_only", scene.path, status=1)) == \
        [(SIZE - INTERVAL, INTERVAL, "missing")]


def test_a_lost_file_is_missing_only_if_it_was_recorded(scene):
    scene.path.unlink()
    report = verify("--verify_only", "--state", scene.state, scene.path, status=1)
    assert damage(report) == [(0, SIZE, "missing")]
    assert "No such file" in refusal("--verify_only", "--size=1m", scene.path, status=3)
    assert not scene.path.exists()


@pytest.mark.parametrize("way", ["--verify_only", "--rw=randread"])
def test_the_newest_run_counts_however_little_of_it_there_is(scene, way):
    at = 40 * INTERVAL
    scene.path.write_bytes(scene.old_run)
    patch(scene.path, at, scene.good[at:at + INTERVAL])
    assert damage(verify(way, scene.path, status=1)) == \
        [(0, at, "stale"), (at + INTERVAL, SIZE - at - INTERVAL, "stale")]


def test_a_writer_that_never_reached_its_last_loop_is_no_damage(scene):
    assert "shows 2 of 9 loops" in verify("--verify_only", "--loops=9", scene.path)["log"]


def test_a_whole_old_file_shows_against_the_state(scene):
    scene.path.write_bytes(scene.old_run)
    assert damage(verify("--verify_only", "--state", scene.state, scene.path, status=1)) == \
        [(0, SIZE, "stale")]


def test_a_stale_start_with_another_pattern_is_still_stale(scratch):
    path = scratch / "f"
    verify("--size=64k", "--verify_pattern=old", "--verify_interval=8k", path)
    old = path.read_bytes()
    verify(path)
    patch(path, 0, old[:16384])
    assert damage(verify("--verify_only", path, status=1)) == [(0, 16384, "stale")]


def test_whole_files_and_slices_are_held_against_each_other(scratch):
    path = scratch / "f"
    files, slices = ["--size=64k", "--nrfiles=2", path], ["--size=32k", "--numjobs=2", path]
    verify(*files), verify(*slices)
    old_file, old_slice = (scratch / "f.0").read_bytes(), path.read_bytes()[:32768]
    verify(*files), verify(*slices)
    patch(path, 0, old_slice)
    assert damage(verify("--verify_only", *slices, status=1)) == [(0, 32768, "stale")]
    (scratch / "f.0").write_bytes(old_file)
    assert damage(verify("--verify_only", *files, status=1)) == [(0, 32768, "stale")]
    shutil.copy(scratch / "f.1", scratch / "f.0")
    [error] = errors(verify("--verify_only", *files, status=1))
    assert (error["file"], error["kind"], error["meant_file"]) == \
        (f"{path}.0", "misplaced", f"{path}.1")


def test_a_namesake_in_another_directory_is_named(scratch):
    one, other = scratch / "a/f", scratch / "b/f"
    one.parent.mkdir(), other.parent.mkdir()
    job = [f"--filename={one}:{other}", "--size=64k"]
    verify(*job, "--state", scratch / "state")
    patch(one, 0, other.read_bytes()[:2 * INTERVAL])
    for known in [], ["--state", scratch / "state"]:
        [error] = errors(verify("--verify_only", *job, *known, status=1))
        assert (error["file"], error["length"], error["meant_file"]) == \
            (str(one), 2 * INTERVAL, str(other))


def test_a_copy_passes_with_a_remark_and_its_damage_does_not(scene, scratch):
    copy = shutil.copy(scene.path, scratch / "copy")
    assert "another name" in verify("--verify_only", copy)["log"]
    flip(copy, 5000)
    assert damage(verify("--verify_only", copy, status=1)) == [(INTERVAL, INTERVAL, "corrupt")]


@pytest.mark.parametrize("option, named", [
    ("--verify_pattern=0x01", "another verify_pattern"),
    ("--verify_interval=512", "verify_interval=4096, not 512"),
    ("--verify_interval=16k", "verify_interval=4096, not 16384")])
def test_wrong_options_are_named_and_are_no_damage(scene, option, named):
    report = verify("--verify_only", option, scene.path, status=2)
    assert named in report["log"] and errors(report) == []
    assert report["jobs"][0]["error"] == errno.EINVAL
    assert named in refusal("--verify_only", option, "--state", scene.state, scene.path)


def test_a_foreign_file_fails_and_an_empty_one_too(scratch):
    path = scratch / "f"
    path.write_bytes(random.Random(1).randbytes(8192))
    report = verify("--verify_only", path, status=1)
    assert damage(report) == [(0, 8192, "corrupt")] and "found no stamp" in report["log"]
    path.write_bytes(b"")
    report = verify("--verify_only", path, status=3)
    assert "checked nothing" in report["log"] and report["jobs"][0]["error"] == errno.ENODATA


def test_a_dump_holds_both_sides(scene, scratch):
    flip(scene.path, 9000)
    verify("--verify_only", "--verify_dump", scene.path, status=1, cwd=scratch)
    assert (scratch / "f.8192.expected").read_bytes() == scene.good[8192:12288]
    assert (scratch / "f.8192.received").read_bytes() == scene.path.read_bytes()[8192:12288]
