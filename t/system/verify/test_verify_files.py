"""ninepin-verify --workload files: its phases, the damage that it finds, and crashes."""
import errno
import json
import os
import random
import shutil
import signal
import struct
import subprocess

import pytest
import wire
from processes import SOURCE, run, wait_for
from relay import Relay
from tamperer import Tamperer
from terminal import on_terminal
from trouble import stopped
from verifier import command, crc32c, errors, flip, mix, mpirun, patch, refusal, verify

FILES = "--workload=files"
# Four leaves, of which the last is not full.
SMALL = ["--nrfiles=14", "--files_per_directory=4", "--filesize=100-9000"]


def files(*words, **options):
    return verify(FILES, *words, **options)


def through(server, *words, **options):
    aname = [f"--aname={server.aname}"] if server.aname else []
    return files("--server", server.address, *aname, "--directory=.", *words, **options)


def counts(report):
    return {name: phase["total_ios"] for name, phase in report["jobs"][0]["phases"].items()}


def faults(report):
    """Each by the last part of its path."""
    return {(os.path.basename(error["file"]), error["kind"]) for error in errors(report)}


def fields(state):
    return json.loads(state.read_text().splitlines()[1])


def rewrite(state, header="ninepin-verify tree 1", **changes):
    text = f"{header}\n{json.dumps({**fields(state), **changes})}\n"
    state.write_text(f"{text}end {crc32c(text.encode()):08x}\n")


def contents(recorded, clone, index):
    """A file, made a second time from what the manual says."""
    least, most = recorded["filesize"]
    size = least + mix(mix(recorded["randseed"], clone), index) % (most - least + 1)
    size = {0: most, 1: least}.get(index, size)
    first = (clone << 32 | index) ^ mix(recorded["run"], 0)
    words = [first, recorded["run"] ^ mix(first, 0),
             *(mix(mix(recorded["run"], first), at) for at in range(2, size // 8 + 1))]
    return struct.pack(f"<{len(words)}Q", *words)[:size]


class Tree:
    """A complete tree of the SMALL shape, with its state."""

    def __init__(self, scratch):
        self.state, self.top = scratch / "state", scratch / "verify.0"
        self.words = ["--directory", scratch, "--state", self.state]
        files(*self.words, *SMALL)

    def __getitem__(self, name):
        [path] = self.top.rglob(name)
        return path

    def check(self, *words, **options):
        return files(*self.words, "--verify_only", *words, **options)


@pytest.fixture
def tree(scratch):
    return Tree(scratch)


@pytest.mark.parametrize("way", ["local", "mount", "ninepind", "diod"])
def test_every_phase_runs_and_nothing_is_left(request, way, export, serve, mount):
    words = ["--numjobs=2", "--nrfiles=105", "--files_per_directory=1", "--end_fsync"]
    if way in ("local", "mount"):
        report = files("--directory", mount(serve()).path if way == "mount" else export, *words)
    else:
        report = through(serve() if way == "ninepind" else request.getfixturevalue("diod"), *words)
    below_top = 2 + 105
    assert {name: count / 2 for name, count in counts(report).items()} == {
        "mkdir": 1 + below_top, "create": 105, "write": 105, "sync": 105, "stat": 105,
        "list": below_top + 105, "read": 105, "rename": 105, "link": 105,
        "check": 3 * 105 + below_top + 2 * 105 + 2 * 105, "remove": 2 * 105, "rmdir": 1 + below_top}
    [job] = report["jobs"]
    assert job["verify"]["checked_files"] == 210 and job["verify"]["unchecked_files"] == 0
    assert job["verify"]["checked_bytes"] == job["phases"]["write"]["io_bytes"] > 210 * 2000
    for phase in job["phases"].values():
        assert phase["iops"] == pytest.approx(phase["total_ios"] / phase["runtime_ns"] * 1e9)
        assert 0 < phase["clat_ns"]["percentile"]["50.000000"] <= phase["clat_ns"]["max"]
    assert os.listdir(export) == [] and report["log"] == ""


def test_the_text_has_a_row_for_each_phase(scratch):
    lines = run(*command(FILES, "--directory", scratch, *SMALL)).stdout.splitlines()
    assert lines[0] == "verify: files, nrfiles 14, filesize 100-9000, psync"
    assert lines[1].split() == "phase count a second p50 p90 p99 p99.9 max".split()
    assert lines[3].split()[:2] == ["create", "14"] and lines[-1] == "ok"


@pytest.mark.parametrize("sizes", ["0", "0-40", "1m-2m"])
def test_the_tree_is_as_the_manual_says(serve, scratch, export, sizes):
    count = 2 if "m" in sizes else 30
    through(serve(), "--state", scratch / "state", f"--nrfiles={count}", "--numjobs=2",
            "--files_per_directory=7", f"--filesize={sizes}", f"--randseed={2**64 - 5}", "--name=n")
    recorded, leaves, expected = fields(scratch / "state"), -(-count // 7), {}
    for clone in 0, 1:
        for index in range(count):
            data = contents(recorded, clone, index)
            expected[f"n.{clone}/b0/d{index // 7}/l{index}"] = data
            expected[f"n.{clone}/b0/d{(index // 7 + 1) % leaves}/r{index}"] = data
    assert expected == {str(path.relative_to(export)): path.read_bytes()
                        for path in export.rglob("*") if path.is_file()}
    # What went in by 9P is checked on the host.
    report = files("--directory", export, "--state", scratch / "state", "--verify_only", "--name=n")
    assert report["jobs"][0]["verify"]["checked_files"] == 2 * count


def test_the_sample_of_version_1_still_checks(scratch):
    run("tar", "-xf", SOURCE / "t/data/tree-v1.tar", cwd=scratch)
    words = ["--directory=.", "--state", SOURCE / "t/data/tree-state-v1.txt", "--verify_only"]
    assert files(*words, cwd=scratch)["jobs"][0]["verify"]["checked_files"] == 3
    flip(scratch / "verify.0/b0/d1/l2", 30)
    assert faults(files(*words, cwd=scratch, status=1)) == {("r2", "corrupt"), ("l2", "corrupt")}


def both(kind, *indices):
    return {(f"{letter}{index}", kind) for letter in "rl" for index in indices}


def flip_a_bit(tree, index, rng):
    path = tree[f"r{index}"]
    flip(path, rng.randrange(path.stat().st_size - 1), 1 << rng.randrange(8))
    return both("corrupt", index)


def zero_the_tail(tree, index, rng):
    path = tree[f"r{index}"]
    length = rng.randrange(8, 100)
    patch(path, path.stat().st_size - length, bytes(length))
    return both("zeros", index)


def resize(tree, index, rng):
    path = tree[f"r{index}"]
    os.truncate(path, path.stat().st_size + rng.choice([-100, -1, 1, 5000]))
    return both("size", index)


def copy_in_bytes(tree, index, rng):
    at = rng.randrange(24, 84)
    patch(tree[f"r{index}"], at, tree[f"r{(index + 1) % 14}"].read_bytes()[at:at + 16])
    return both("corrupt", index)


def take_anothers_data(tree, index, _):
    patch(tree[f"r{index}"], 0, tree[f"r{(index + 1) % 14}"].read_bytes()[:100])
    return both("misplaced", index)


def take_an_old_runs_data(tree, index, _):
    tree[f"r{index}"].write_bytes(contents({**fields(tree.state), "run": 12345}, 0, index))
    return both("stale", index)


def lose_a_name(tree, index, rng):
    lost, kept = rng.sample("rl", 2)
    tree[f"{lost}{index}"].unlink()
    return {(f"{lost}{index}", "missing"), (f"{kept}{index}", "links")}


def undo_the_rename(tree, index, _):
    tree[f"r{index}"].rename(tree[f"l{index}"].with_name(f"f{index}"))
    return {(f"r{index}", "missing"), (f"f{index}", "unexpected")}


def copy_the_link(tree, index, _):
    link = tree[f"l{index}"]
    link.unlink()
    shutil.copy(tree[f"r{index}"], link)
    return both("links", index)


def change_the_type(tree, index, rng):
    link = tree[f"l{index}"]
    link.unlink()
    rng.choice([os.mkdir, os.mkfifo, lambda path: path.symlink_to(tree[f"r{index}"])])(link)
    return {(f"l{index}", "type"), (f"r{index}", "links")}


def add_a_name(tree, index, rng):
    name = rng.choice([f"l0{index}", f"l{index} ", f"L{index}", "l14", "d4", "b1", "<\n>"])
    (rng.choice([tree.top, tree["b0"], tree[f"l{index}"].parent]) / name).touch()
    return {(name, "unexpected")}


@pytest.mark.parametrize("plant", [
    flip_a_bit, zero_the_tail, resize, copy_in_bytes, take_anothers_data, take_an_old_runs_data,
    lose_a_name, undo_the_rename, copy_the_link, change_the_type, add_a_name])
def test_planted_damage_is_named(scratch, plant):
    for seed in range(5):
        rng = random.Random(f"{plant.__name__} {seed}")
        (scratch / str(seed)).mkdir()
        tree = Tree(scratch / str(seed))
        expected = plant(tree, rng.randrange(14), rng)
        report = tree.check("--unlink", status=1)
        assert faults(report) == expected and report["jobs"][0]["error"] == errno.EILSEQ
        assert "remove" not in counts(report) and tree.top.exists()


def test_a_lost_directory_is_one_fault(tree):
    tree["d1"].rename(tree.top.parent / "elsewhere")
    report = tree.check(status=1)
    assert faults(report) == {("d1", "missing")}
    shutil.rmtree(tree.top)
    report = tree.check(status=1)
    assert faults(report) == {("verify.0", "missing")}
    assert report["jobs"][0]["verify"]["unchecked_files"] == 14


def test_faults_are_shown_as_text_and_counted_past_the_limit(tree):
    patch(tree["l3"], 0, tree["l5"].read_bytes()[:100])
    (tree.top / os.fsdecode(b"\xff\x1b")).touch()
    shown = run(*command(FILES, *tree.words, "--verify_only"), status=1).stdout
    assert "/b0/d0/l3: misplaced in read: it holds the data of file 5 of clone 0\n" in shown
    assert r"verify.0/\xff\x1b: unexpected in list" in shown
    for number in range(4100):
        (tree.top / f"x{number}").touch()
    verdict = tree.check(status=1)["jobs"][0]["verify"]
    assert (len(verdict["errors"]), verdict["unlisted_errors"]) == (4096, 7)


def listing(change):
    """A lie that changes the entries of the leaf d1."""
    def after_readdir(request, reply):
        if request.path.endswith("/d1"):
            entries = change(wire.records(wire.ENTRY, reply.data))
            reply.data = b"".join(wire.pack(wire.ENTRY, **vars(entry)) for entry in entries)
    return {"after_readdir": after_readdir}


def as_directory(entry):
    entry.type = 4 if entry.name == "f5" else entry.type
    return entry


def only(name, field, answer):
    return lambda request: answer if os.path.basename(getattr(request, field)) == name else None


def drop_write(request):
    return {"count": len(request.data)} if request.path.endswith("/f5") else None


def spoil_read(request, reply):
    if request.path.endswith("/l5") and reply.data:
        reply.data = reply.data[:-1] + bytes([reply.data[-1] ^ 1])


def endless_dots(request):
    if request.path.endswith("/d1"):
        return {"data": wire.pack(wire.ENTRY, offset=1, type=4, name=".") * 2000}
    return None


@pytest.mark.parametrize("lies, phase, expected", [
    (listing(lambda entries: [e for e in entries if e.name != "f5"]), "list", {("f5", "missing")}),
    (listing(lambda entries: [e for e in entries if e.name == "f5"] + entries), "list",
     {("f5", "duplicate")}),
    (listing(lambda entries: map(as_directory, entries)), "list", {("f5", "type")}),
    ({"readdir": endless_dots}, "list", {("d1", "duplicate")}),
    ({"lcreate": only("f5", "name", {})}, "write", {("f5", "missing")}),
    ({"lcreate": only("f5", "name", errno.EEXIST)}, "create", {("f5", "unexpected")}),
    ({"write": drop_write}, "stat", {("f5", "size")}),
    ({"renameat": only("f5", "oldname", {})}, "link", {("r5", "missing")}),
    ({"link": only("l5", "name", {})}, "check", {("l5", "missing"), ("r5", "links")}),
    ({"after_read": spoil_read}, "check", {("l5", "corrupt")}),
    ({"unlinkat": only("l5", "name", {})}, "rmdir", {("d1", "unexpected")}),
    ({"unlinkat": only("verify.0", "name", {})}, "rmdir", {("verify.0", "unexpected")}),
], ids=["unlisted", "listed twice", "d_type", "endless", "create", "exists", "write", "rename",
        "link", "read", "unlink", "rmdir"])
def test_a_server_that_lies_is_caught(scratch, export, serve, cleanup, lies, phase, expected):
    liar = cleanup.enter_context(Tamperer(scratch, serve(), **lies))
    report = through(liar, *SMALL, status=1)
    assert faults(report) == expected and {error["phase"] for error in errors(report)} == {phase}
    assert "leaving ./verify.0" in report["log"] and os.listdir(export) == ["verify.0"]


def test_short_transfers_are_completed(scratch, serve, cleanup):
    def cut(request):
        request.data = request.data[:777]
    lies = {"write": cut,
            "read": lambda request: setattr(request, "count", min(request.count, 999)),
            "readdir": lambda request: setattr(request, "count", 60)}
    report = through(cleanup.enter_context(Tamperer(scratch, serve(), **lies)), *SMALL)
    assert report["jobs"][0]["verify"]["checked_files"] == 14


@pytest.mark.parametrize("operation, what", [
    ("mkdir", "make"), ("lcreate", "create"), ("write", "write"), ("fsync", "sync"),
    ("readdir", "list"), ("read", "read"), ("renameat", "rename"), ("link", "link"),
    ("unlinkat", "remove")])
def test_an_error_is_no_bad_data(scratch, serve, cleanup, operation, what):
    failing = Tamperer(scratch, serve(), **{operation: lambda _: errno.EDQUOT})
    report = through(cleanup.enter_context(failing), *SMALL, "--end_fsync", status=3)
    [job] = report["jobs"]
    assert (job["error"], job["total_err"], errors(report)) == (errno.EDQUOT, 1, [])
    assert f"cannot {what} ./verify.0" in report["log"]


@pytest.mark.parametrize("words", [["--fsync=1", "--state_sync"], []], ids=["each", "at the end"])
def test_the_state_promises_only_what_was_synced(scratch, serve, cleanup, words):
    state, dirty, stages = scratch / "state", set(), []

    def watch(*touched):
        """Before each change, what the state says must hold of what has been synced."""
        def lie(request):
            recorded = fields(state)
            stages.append((recorded["stage"], recorded["synced"][0], set(dirty)))
            for field in touched:
                dirty.add(relay.paths[getattr(request, field)])
        return lie
    relay = Tamperer(scratch, serve(), mkdir=watch("fid"), write=watch("fid"), link=watch("fid"),
                     lcreate=lambda request: dirty.add(request.path),
                     renameat=watch("fid", "newdfid"), read=watch(),
                     after_fsync=lambda request, _: dirty.discard(request.path))
    through(cleanup.enter_context(relay), *SMALL, "--state", state, *words)
    assert list(dict.fromkeys(stage for stage, _, _ in stages)) == \
        ["creating", "writing", "moving", "complete"]
    for stage, synced, unsynced in stages:
        names = {os.path.basename(path) for path in unsynced}
        if stage == "writing":
            assert names <= {f"f{index}" for index in range(synced, 14)}
        elif stage != "creating":
            assert synced == 14
            assert names <= ({"d0", "d1", "d2", "d3"} if stage == "moving" else set())
    if words:
        assert {synced for _, synced, _ in stages} == set(range(15))


def test_a_crash_anywhere_is_no_damage_and_a_loss_after_it_is(scratch, export, serve):
    server, state, rng, stages = serve(), scratch / "state", random.Random(3), set()
    words = ["--nrfiles=6", "--files_per_directory=4", "--filesize=50", "--state", state]
    check = ["--directory", export, "--state", state, "--verify_only"]
    with Relay(scratch, server, budget=lambda: 10**9) as relay:
        through(relay, *words, "--fsync=1", "--unlink")
    length = 10**9 - relay.left
    for part in range(1, 40):
        budget = length * part // 40 - rng.randrange(99)
        with Relay(scratch, server, budget=lambda: budget) as relay:
            through(relay, *words, "--fsync=1", "--state_sync", "--unlink", status=3)
        stage, [synced] = fields(state)["stage"], fields(state)["synced"]
        stages.add(stage)
        promised = stage not in ("creating", "removing")
        report = files(*check, status=0 if promised else 3)
        assert errors(report) == []
        if promised and synced:
            assert report["jobs"][0]["verify"]["checked_files"] == synced
            victim = next(export.rglob(f"[fr]{synced - 1}"))
            victim.rename(scratch / "lost")
            assert "missing" in {kind for _, kind in faults(files(*check, status=1))}
            (scratch / "lost").rename(victim)
            flip(victim, 49, 0x80)
            assert (victim.name, "corrupt") in faults(files(*check, status=1))
            flip(victim, 49, 0x80)
        files(*check, "--unlink", status=0 if promised else 3)
        assert os.listdir(export) == []
    assert stages == {"creating", "writing", "moving", "complete", "removing"}


def test_a_terminal_shows_the_phase_and_an_interrupt_ends_it(scratch):
    status, shown = on_terminal(*command(FILES, "--directory", scratch, "--nrfiles=4000000000",
                                         "--files_per_directory=4000000000"),
                                until=lambda output: b"create: " in output)
    assert status == 128 + signal.SIGTERM
    assert b" of 4000000000 files" in shown and b"leaving " in shown and b"interrupted" in shown


def test_a_silent_server_is_given_up(scratch, export, serve):
    server = serve()
    with subprocess.Popen(command(FILES, "--server", server.address, "--directory=.",
                                  "--nrfiles=1000000", "--timeout=300ms"),
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: (export / "verify.0/b0/d0/f0").exists(), "the first file")
            with stopped(server):
                log = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 3 and "the server does not answer" in log


def test_ranks_make_their_own_trees_and_check_each_others(root, scratch):
    reports = [scratch / f"report.rank{rank}" for rank in range(3)]
    words = [FILES, "--directory=.", "--state=state"]
    mpirun(scratch, *words, *SMALL)
    assert counts(verify("--merge", *reports))["create"] == 3 * 14
    shutil.copy(scratch / "verify.0.rank1/b0/d0/l2", scratch / "verify.0.rank0/b0/d0/l2")
    mpirun(scratch, *words, "--verify_only", "--rank_shift=1", "--unlink", status=1)
    assert [len(errors(json.loads(path.read_text()))) for path in reports] == [0, 0, 2]
    assert faults(verify("--merge", *reports, status=1)) == both("stale", 2)
    assert [path.name for path in scratch.glob("verify.*")] == ["verify.0.rank0"]


@pytest.mark.parametrize("later, seconds", [(0, 2), (0.5, 2), (1.5, 2.5), (100, 3), (-0.5, 2.5)])
def test_a_merged_phase_lasts_from_the_first_start_to_the_last_end(scratch, later, seconds):
    report = files("--directory", scratch, *SMALL)
    texts = []
    for start, length in (1000, 2), (1000 + later, 1):
        report["jobs"][0]["phases"]["create"].update(start_us=int(start * 10**6),
                                                     runtime_ns=length * 10**9)
        texts.append(json.dumps(report))
    merged = verify("--merge", "-", input="".join(texts))
    assert merged["jobs"][0]["phases"]["create"]["iops"] == pytest.approx(28 / seconds)


@pytest.mark.parametrize("words, message", [
    (["--bs=4k"], "no use for bs"), (["--write_bw_log=x"], "no use for write_bw_log"),
    (["--runtime=1"], "no use for runtime"), (["--peer=."], "no use for peer"),
    (["f"], "takes no FILE"), (["--filesize=0-65m"], "up to 64m"), (["--fsync=2"], "1 or 0"),
    (["--verify_only"], "needs the --state"), (["--name=../x"], "cannot have a /"),
    (["--nrfiles=0"], "out of range"), (["--readonly"], "readonly forbids"),
    (["--workload=blocks", "--files_per_directory=5"], "needs --workload files")])
def test_options_without_a_meaning_are_refused(scratch, words, message):
    assert message in refusal(FILES, "--directory=.", *words, cwd=scratch)
    assert os.listdir(scratch) == []


def test_a_job_file_has_one_such_job(scratch):
    (scratch / "jobs").write_text("[a]\nworkload=files\ndirectory=.\nnrfiles=3\n[b]\nsize=4k\n")
    assert "only job" in refusal("--job=jobs", cwd=scratch)
    assert counts(verify("--job=jobs", "--section=a", cwd=scratch))["create"] == 3


def test_nothing_that_is_there_is_overwritten(tree, scratch):
    before = tree.state.read_bytes()
    assert "is there already" in refusal(FILES, *tree.words)
    assert "not a state file" in refusal("--state", tree.state, "--size=4k", scratch / "f")
    (scratch / "notes").write_text("mine")
    assert "choose another name" in refusal(FILES, "--directory", scratch, "--name=other",
                                            "--state", scratch / "notes")
    assert (tree.state.read_bytes(), (scratch / "notes").read_text()) == (before, "mine")
    assert "cannot open" in refusal(FILES, "--directory", scratch / "none", status=3)


def test_a_state_that_does_not_fit_is_refused(tree):
    def refused(*words):
        return refusal(FILES, *tree.words, "--verify_only", *words)
    tree.check(*SMALL, "--readonly")
    assert "another nrfiles" in refused("--nrfiles=15") and "same --name" in refused("--name=x")
    sound = tree.state.read_text()
    for changes in ({"nrfiles": 0}, {"files_per_directory": 0}, {"filesize": [2, 1]},
                    {"filesize": [0, 2**40]}, {"synced": []}, {"synced": [15]}, {"stage": "x"},
                    {"synced": [0] * 1025}, {"more": 1}):
        rewrite(tree.state, **changes)
        assert "not valid" in refused()
        tree.state.write_text(sound)
    rewrite(tree.state, header="ninepin-verify tree 2")
    assert "not in version 1" in refused()
    for text in sound.replace("14", "13"), sound[:-5], sound[:22]:
        tree.state.write_text(text)
        assert "damaged or edited" in refused()
