"""ninepin against a server that lies, stalls or answers oddly."""
import errno
import itertools
import os
import random
import signal
import stat
import subprocess

import pytest

import wire
from liar import Liar, Link, entries
from processes import program, run, wait_for
from terminal import on_terminal

DATA = random.Random(2).randbytes(2_000_000)


@pytest.fixture
def liar(scratch, cleanup):
    return lambda tree, **lies: cleanup.enter_context(Liar(scratch / "socket", tree, **lies))


@pytest.fixture
def target(scratch):
    """The destination of a get. Nothing may appear beside it."""
    path = scratch / "parent/target"
    path.mkdir(parents=True)
    yield path
    assert os.listdir(path.parent) == ["target"]


def ninepin(command, server, *words, **options):
    return run(program("ninepin"), command, server.address, *words, **options)


def test_reads_are_pipelined_and_may_be_short_and_out_of_order(liar, target):
    chance = random.Random(3)
    server = liar({"f": DATA}, read=lambda _, answer: {
        "data": answer["data"][:chance.randint(1, 200_000)]})
    ninepin("get", server, "f", target)
    assert (target / "f").read_bytes() == DATA
    assert server.largest_batch >= 8


def test_files_are_pipelined_and_leave_no_fid(liar, target):
    server = liar({str(index): b"x" for index in range(100)})
    ninepin("get", server, "-r", "/", target)
    assert len(os.listdir(target)) == 100
    assert server.largest_batch >= 32 and len(server.fids) == 1


def test_short_writes_are_continued(liar, target):
    stored = bytearray(len(DATA))

    def write(request, _):
        data = request.data[:70_000]
        stored[request.offset:request.offset + len(data)] = data
        return {"count": len(data)}
    (target / "f").write_bytes(DATA)
    ninepin("put", liar({}, write=write), target / "f")
    assert stored == DATA


@pytest.mark.parametrize("claimed, length", [(0, len(DATA)), (5, 5), (2**64 - 1, len(DATA))])
def test_a_wrong_size_still_ends(liar, target, claimed, length):
    ninepin("get", liar({"f": DATA}, getattr=lambda _, answer: {**answer, "size": claimed}), "f",
            target)
    assert (target / "f").read_bytes() == DATA[:length]


@pytest.mark.parametrize("name", ["../escaped", "{parent}/escaped", "a/b", "", "a\0b", "x" * 256],
                         ids=lambda name: ascii(name[:12]))
def test_a_path_in_a_listing_is_refused(liar, target, name):
    server = liar({name.format(parent=target.parent): b"text"})
    assert "makes no sense" in ninepin("get", server, "-r", "/", target, status=1).stderr
    assert "makes no sense" in ninepin("ls", server, status=1).stderr
    assert os.listdir(target) == []


def test_dot_dot_in_a_listing_is_not_entered(liar, target):
    ninepin("get", liar({"..": {"escaped": b"text"}, "f": b""}), "-r", "/", target)
    assert os.listdir(target) == ["f"]


def test_a_link_that_turns_into_a_directory_is_not_written_through(liar, target):
    class Shifting(dict):
        faces = itertools.chain([Link("..")], itertools.repeat({"escaped": b"text"}))

        def __getitem__(self, _):
            return next(self.faces)
    result = ninepin("get", liar(Shifting(a=None)), "-r", "/", "/", target, status=1)
    assert "/a: Not a directory" in result.stderr and os.readlink(target / "a") == ".."


def test_the_destination_keeps_its_mode_and_copies_gain_no_setuid(liar, target):
    target.chmod(0o700)
    server = liar({"f": b"x"}, getattr=lambda _, true: {**true, "mode": true["mode"] | 0o6777})
    ninepin("get", server, "-r", "/", target)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (target, target / "f")] == [0o700, 0o777]


READ_LIES = {
    "wrong tag": (lambda r, a: wire.encode("Rread", r.tag + 100, **a), "was not made"),
    "wrong type": (lambda r, a: wire.encode("Rclunk", r.tag), "wrong type"),
    "too much": (lambda r, a: {"data": bytes(r.count + 1)}, "more than was asked"),
    "absurd errno": (lambda r, a: 2**32 - 5, "Input/output error"),
    "errno 0": (lambda r, a: 0, "Input/output error"),
    "huge frame": (lambda r, a: b"\xff" * 64, "not 9P2000.L"),
    "half a reply": (lambda r, a: wire.encode("Rread", r.tag, **a)[:20], "does not answer"),
    "silence": (lambda r, a: None, "does not answer"),
    "late error": (lambda r, a: errno.EIO if r.offset > 10**6 else a, "Input/output error"),
}


@pytest.mark.parametrize("name", READ_LIES)
def test_a_bad_read_is_an_error_and_leaves_the_old_file(liar, target, name):
    lie, cause = READ_LIES[name]
    (target / "f").write_text("old")
    timeout = ["--timeout", 1] if cause == "does not answer" else []
    result = ninepin("get", liar({"f": DATA}, read=lie), *timeout, "f", target, status=1)
    assert cause in result.stderr and result.stderr.count("\n") == 1
    assert os.listdir(target) == ["f"] and (target / "f").read_text() == "old"


@pytest.mark.parametrize("lies", [
    {"write": lambda r, a: {"count": 0}}, {"write": lambda r, a: errno.EDQUOT},
    {"fsync": lambda r, a: errno.EIO}, {"setattr": lambda r, a: errno.EPERM},
    {"clunk": lambda r, a: errno.ENOSPC},
], ids=["no progress", "quota", "fsync", "setattr", "close"])
def test_a_failed_put_is_removed_and_never_renamed(liar, target, lies):
    (target / "f").write_bytes(DATA)
    server = liar({}, **lies)
    ninepin("put", server, "--sync", target / "f", status=1)
    assert "Tremove" in server.kinds() and "Trenameat" not in server.kinds()


def test_a_failed_create_does_not_remove_the_directory(liar, target):
    (target / "f").touch()
    server = liar({}, lcreate=lambda r, a: errno.EACCES)
    assert "Permission denied" in ninepin("put", server, target / "f", status=1).stderr
    assert "Tremove" not in server.kinds()


def test_a_connection_that_ends_between_directories_is_named(liar, target):
    def getattr_then_noise(request, answer):
        noise = b"" if answer["size"] else b"\xff" * 64
        return wire.encode("Rgetattr", request.tag, **answer) + noise
    server = liar({"d": {}}, getattr=getattr_then_noise)
    assert "not 9P2000.L" in ninepin("get", server, "-r", "/", target, status=1).stderr


def test_an_empty_file_without_end_is_given_up(liar, target):
    server = liar({"f": b""}, read=lambda request, _: {"data": bytes(request.count)})
    assert "File too large" in ninepin("get", server, "f", target, status=1).stderr
    assert os.listdir(target) == []


def test_a_listing_in_a_circle_is_given_up(liar):
    server = liar({}, readdir=lambda r, _: {"data": entries(["f"], 3 + (r.offset + 1) % 7)})
    assert "makes no sense" in ninepin("ls", server, status=1).stderr


def test_a_listing_without_end_is_given_up(liar):
    bulk = entries(["n" * 255] * 900)
    server = liar({}, readdir=lambda r, _: {"data": bulk + entries(["f"], r.offset + 1)})
    assert "limit of 256 MiB" in ninepin("ls", server, status=1).stderr


def test_a_tree_without_end_is_given_up(liar, target):
    tree = {}
    tree.update(a=tree, b=tree)
    result = ninepin("get", liar(tree), "-r", "/", target, status=1)
    assert "4096 levels" in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("text", ["", "a\0b", "x" * 5000], ids=["empty", "nul", "long"])
def test_an_impossible_link_is_refused(liar, target, text):
    server = liar({"l": Link(text)})
    for words in (["get", "-r", "l", target], ["cat", "l"], ["ls", "-l"], ["stat", "l"]):
        assert "makes no sense" in ninepin(words[0], server, *words[1:], status=1).stderr


def test_absurd_attributes_are_printed_as_they_are(liar):
    server = liar({"f": b""}, getattr=lambda _, answer: {**answer, "mode": 0, "mtime": 2**63 - 1})
    assert f"?--------- 0 0 0 0 @{2**63 - 1} f".split() == \
        ninepin("ls", server, "-l", "f").stdout.split()


def test_control_characters_do_not_reach_a_terminal(liar):
    name = "a\x1b[2J\x9b\r"
    server = liar({name: Link(name), "f": f"é\t{name}\n".encode()})
    for words in (["ls"], ["ls", "-l"], ["stat", name], ["cat", "f"], ["cat", name]):
        _, shown = on_terminal(program("ninepin"), words[0], server.address, *words[1:])
        assert rb"a\x1b[2J\xc2\x9b\x0d" in shown and b"\x1b" not in shown
    assert on_terminal(program("ninepin"), "cat", server.address, "f")[1].startswith("é\t".encode())
    assert "a\x1b[2J" in ninepin("ls", server).stdout


@pytest.mark.parametrize("command", ["get", "put"])
def test_an_interrupted_copy_cleans_up_and_dies_of_the_signal(liar, scratch, target, command):
    def interrupt(_, answer):
        if not signalled:
            signalled.append(wait_for(lambda: started, "the process")[0].terminate())
        return answer
    started, signalled = [], []
    (scratch / "f").write_bytes(10 * DATA)
    server = liar({"f": 10 * DATA}, read=interrupt, write=interrupt)
    words = ["f", target] if command == "get" else [scratch / "f"]
    with subprocess.Popen([program("ninepin"), command, server.address, *words],
                          stderr=subprocess.PIPE, text=True) as process:
        started.append(process)
        assert process.communicate(timeout=60)[1].endswith("f: interrupted\n")
    assert process.returncode == -signal.SIGTERM
    assert os.listdir(target) == []
    assert ("Tremove" in server.kinds()) == (command == "put")
