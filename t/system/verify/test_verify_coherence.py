"""ninepin-verify --workload coherence, on sound mounts and on broken ones."""
import errno
import os
import signal
import stat
import time

import pytest
from processes import run
from tamperer import Tamperer
from terminal import on_terminal
from verifier import command, errors, refusal, verify

COHERENCE = "--workload=coherence"
CHECKS = ["create", "overwrite", "append", "truncate", "rename", "shared_append", "lock", "flock"]
DELAYS = ["new_name", "listing", "moved_name", "removal", "size", "mode", "mtime"]
O_APPEND, UNLOCK, SETATTR_MODE, SETATTR_SIZE = 0o2000, 2, 1, 8


def compare(one, other, *words, **options):
    return verify(COHERENCE, "--directory", one, "--peer", other, *words, **options)


def faults(report):
    return {(error["phase"], error["kind"]) for error in errors(report)}


@pytest.mark.parametrize("peer", ["mount", "uncached mount", "host"])
def test_our_default_mount_passes(serve, mount, export, peer):
    server = serve(squash_root=False)
    options = ["cache=none"] if peer == "uncached mount" else []
    report = compare(mount(server).path, export if peer == "host" else mount(server, *options).path,
                     "--loops=3")
    [job] = report["jobs"]
    counts = {name: stats["total_ios"] for name, stats in (job["phases"] | job["delays"]).items()}
    assert counts == dict.fromkeys(CHECKS + DELAYS, 6) | dict.fromkeys(CHECKS[:5], 12)
    assert os.listdir(export) == [] and report["log"] == ""


@pytest.mark.parametrize("loose", [0, 1], ids=["directory", "peer"])
def test_a_loose_cache_fails_on_either_side(serve, mount, export, loose):
    """Without the dialect its close still waits for the server, so the other side has no fault."""
    server = serve()
    paths = [mount(server, *(["cache=loose,nodialect"] if side == loose else [])).path
             for side in (0, 1)]
    report = compare(*paths, status=1)
    assert ("overwrite", "stale") in faults(report)
    assert all(error["file"].startswith(f"{paths[loose]}/") for error in errors(report))
    assert report["jobs"][0]["job options"]["loops"] == "1" and report["jobs"][0]["delays"] == {}
    assert os.listdir(export) == []


@pytest.fixture
def broken(scratch, export, serve, mount, cleanup):
    """broken(lies, *words) compares the host with an uncached mount of a server that lies."""
    def start(lies, *words, **options):
        liar = cleanup.enter_context(Tamperer(scratch, serve(squash_root=False), **lies))
        path = mount(liar, "cache=none").path
        return compare(export, path, "--loops=1", *words, **options)
    return start


def without_append(request):
    request.flags &= ~O_APPEND


def never_unlock(request):
    return {"status": 0} if request.type == UNLOCK else None


def lock_everything(request):
    request.start = request.length = 0


def as_exclusive(request):
    request.type = request.type or 1


def drop_counts(request):
    return {"count": 8} if len(request.data) == 8 else None


def without(bit):
    return lambda request: setattr(request, "valid", request.valid & ~bit)


def test_the_relay_alone_breaks_nothing(broken):
    assert errors(broken({})) == []


@pytest.mark.parametrize("lies, expected", [
    ({"lock": lambda _: {"status": 0}}, {("lock", "lock"), ("flock", "lock")}),
    ({"lock": never_unlock}, {("lock", "lock"), ("flock", "lock")}),
    ({"lock": lock_everything}, {("lock", "lock")}),
    ({"lock": as_exclusive}, {("lock", "lock"), ("flock", "lock")}),
    ({"write": drop_counts}, {("lock", "lost_update"), ("flock", "lost_update")}),
    ({"setattr": without(SETATTR_SIZE)}, {("truncate", "stale")}),
    ({"renameat": lambda _: {}}, {("rename", "stale")}),
    ({"setattr": without(SETATTR_MODE)}, {("mode", "invisible")}),
], ids=["all granted", "no unlock", "whole file", "none shared", "lost update", "no truncate",
        "no rename", "no chmod"])
def test_a_broken_server_is_caught(broken, lies, expected):
    report = broken(lies, "--timeout=500ms", status=1)
    assert faults(report) == expected and report["jobs"][0]["error"] == errno.EILSEQ


def test_a_server_without_o_append_is_caught(broken, export):
    """It lies only about files that are empty, as that of shared_append is. Whether the append
    check would catch it too depends on how soon the kernel learns a new size."""
    def lie(request):
        if request.flags & O_APPEND and os.path.getsize(f"{export}{request.path}") == 0:
            without_append(request)
    report = broken({"lopen": lie}, "--timeout=500ms", status=1)
    assert faults(report) == {("shared_append", "lost_append")}
    assert report["jobs"][0]["error"] == errno.EILSEQ


def test_an_error_is_no_bad_data(broken):
    report = broken({"lock": lambda _: errno.ENOLCK}, status=3)
    assert errors(report) == [] and "cannot lock " in report["log"]


def test_a_delay_is_measured_and_is_no_fault(broken, export):
    """The mount is told the old mode for the first 0.3 s after it has changed."""
    changed = {}

    def lag(request, reply):
        if stat.S_ISREG(reply.mode) and reply.mode & 0o111:
            if time.monotonic() < changed.setdefault(request.path, time.monotonic()) + 0.3:
                reply.mode &= ~0o111
    delays = broken({"after_getattr": lag})["jobs"][0]["delays"]
    assert delays["mode"]["total_ios"] == 2 and delays["mode"]["clat_ns"]["max"] >= 0.3e9


def test_it_can_go_on_after_a_fault(broken):
    report = broken({"lopen": without_append}, "--continue_on_error=verify", "--loops=2", status=1)
    assert [delay["total_ios"] for delay in report["jobs"][0]["delays"].values()] == [4] * 7


def test_one_mount_is_pointed_out(scratch):
    result = run(*command(COHERENCE, "--directory", scratch, "--peer", scratch, "--loops=1"))
    assert "share one cache" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[1:]] == \
        ["phase", *CHECKS, "time", *DELAYS, "verify", "ok"]


def test_an_interrupt_leaves_nothing(scratch):
    status, _ = on_terminal(*command(COHERENCE, "--directory", scratch, "--peer", scratch,
                                     "--time_based", "--runtime=1h"),
                            until=lambda output: b"round " in output)
    assert status == 128 + signal.SIGTERM and os.listdir(scratch) == []


@pytest.mark.parametrize("words, message", [
    (["--peer=b", "--timeout=1"], "do not lead to one directory"), ([], "needs --peer"),
    (["--peer=a", "--nrfiles=5"], "no use for nrfiles"), (["--peer=a", "--state=s"], "--state"),
    (["--peer=a", "--continue_on_error=all"], "none or verify"),
    (["--peer=a", "--workload=blocks"], "needs --workload coherence")])
def test_refusals(scratch, words, message):
    for name in "ab":
        (scratch / name).mkdir()
    assert message in refusal(COHERENCE, "--directory=a", *words, cwd=scratch)
    assert sorted(path.name for path in scratch.rglob("*")) == ["a", "b"]
