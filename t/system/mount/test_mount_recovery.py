"""A mount outlives its connections and its server."""
import contextlib
import errno
import os
import random
import signal
import time

import pytest

import processes
import wire
from mounted import (EXCHANGE, background, fails_with, freeze, noise, opened,
                     rename_with, restart, snapshot, wait_until_blocked)
from processes import hand_over, run, tool, wait_for
from relay import Relay
from trouble import await_log

VERIFY = [processes.program("ninepin-verify"), "--rw=randrw", "--size=1m", "--bsrange=4k-32k",
          "--fsync=64", "--loops=2"]


@pytest.fixture
def relay(scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


@pytest.fixture
def archive(scratch):
    """A tar file of the directory `source` beside it."""
    for number in range(60):
        directory = scratch / "source" / f"d{number % 6}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"f{number}").write_bytes(noise(number * 500, number))
        if number % 5 == 0:
            (directory / f"symlink{number}").symlink_to(f"../f{number}")
            os.link(directory / f"f{number}", directory / f"twin{number}")
    hand_over(scratch / "source")
    run("tar", "-cf", scratch / "source.tar", "-C", scratch / "source", ".")
    return scratch / "source.tar"


def repeating(top, *command):
    """Runs a command in new directories of `top`, until it fails or `top` has stop beside it."""
    script = 'n=0; until [ -e ${0%/*}/stop ]; do n=$((n + 1)); mkdir $0/$n; cd $0/$n; "$@"; done'
    return background("sh", "-ec", script, top, *command)


def test_fifty_kills_harm_neither_the_verify_writer_nor_tar(serve, export, mount, archive):
    server = serve()
    for name in "verify", "tar":
        (export / name).mkdir()
    hand_over(export)
    mounts = [mount(server, f"aname={export / name}") for name in ("verify", "tar")]
    with repeating(mounts[0].path, "sh", "-c", '"$@" data >/dev/null', "-", *VERIFY) as verify, \
            repeating(mounts[1].path, "tar", "-xf", archive) as tar:
        for kills in range(1, 51):
            server.kill()
            server.start()
            for mounted in mounts:
                wait_for(lambda: mounted.log().count("reconnected") == kills, "the reconnection")
                os.listdir(mounted.path)
        for mounted, process in zip(mounts, (verify, tar)):
            (mounted.home / "stop").touch()
            assert process.communicate()[0] == "" and process.returncode == 0
    assert os.listdir(export / "verify") and os.listdir(export / "tar")
    for path in (export / "tar").iterdir():
        assert snapshot(path) == snapshot(archive.with_suffix(""))


@pytest.mark.parametrize("seed", [1, 2])
def test_cuts_at_random_bytes_harm_neither(seed, relay, export, mount, archive):
    seeded = random.Random(seed)
    top = mount(relay, "msize=64k").path
    relay.budget = lambda: int(300 * 1000 ** seeded.random())
    relay.cut()
    run("tar", "-xf", archive, "-C", top)
    assert snapshot(export) == snapshot(archive.with_suffix(""))
    relay.budget = lambda: seeded.randrange(400_000)
    run(*VERIFY, top / "data")
    assert relay.cuts >= 20


def test_with_diod_nothing_hangs_and_no_loss_is_silent(diod, export, mount):
    mounted = mount(diod)
    (export / "replaced").write_text("old")
    with opened(mounted.path / "file") as fd, opened(mounted.path / "replaced") as replaced:
        for number in range(5):
            os.write(fd, noise(200_000, number))
            os.fstat(fd)
            restart(diod, mounted)
            with fails_with(errno.EIO):  # diod cannot say whether its host has rebooted
                os.fsync(fd)
            os.fsync(fd)
        diod.kill()
        (export / "replaced").unlink()
        (export / "replaced").write_text("new")  # which may well get the same inode number
        diod.start()
        with fails_with(errno.ESTALE):
            os.pread(replaced, 9, 0)
    assert (export / "file").read_bytes() == b"".join(noise(200_000, n) for n in range(5))


OPERATIONS = {
    "Tlcreate": lambda top: os.close(os.open(top / "new", os.O_WRONLY | os.O_CREAT | os.O_EXCL)),
    "Tmkdir": lambda top: (top / "new").mkdir(),
    "Tmknod": lambda top: os.mkfifo(top / "new"),
    "Tsymlink": lambda top: (top / "new").symlink_to("target"),
    "Tlink": lambda top: os.link(top / "a", top / "new"),
    "Tunlinkat": lambda top: (top / "a").unlink(),
    "Trenameat": lambda top: (top / "a").rename(top / "b"),
    "Trenameat2": lambda top: rename_with(EXCHANGE, top / "a", top / "b"),
    "Twrite": lambda top: (top / "a").write_text("rewritten"),
}


@pytest.mark.parametrize("done", [False, True])
def test_an_unknown_outcome_is_settled_by_looking(done, relay, scratch, export, mount):
    top = mount(relay).path
    for kind, operation in OPERATIONS.items():
        for side in top, scratch:
            (side / kind).mkdir()
            (side / kind / "a").write_text("a")
            (side / kind / "b").write_text("b")
        relay.cut_at(kind, done)
        operation(top / kind)
        operation(scratch / kind)
        assert snapshot(export / kind) == snapshot(top / kind) == snapshot(scratch / kind), kind
    assert relay.cuts == len(OPERATIONS)


def test_what_looking_cannot_settle_is_reported(relay, export, mount):
    top = mount(relay).path
    with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        relay.cut_at("Tappend", done=True)
        with fails_with(errno.EIO):
            os.write(fd, b"once")
        os.write(fd, b" more")
    assert (export / "log").read_text() == "once more"

    relay.cut_at("Tmkdir", done=False)
    relay.open.clear()
    with background("mkdir", top / "new") as mkdir:
        wait_for(lambda: relay.cuts == 2, "the cut")
        (export / "new").write_text("another's")
        relay.open.set()
        assert "Input/output error" in mkdir.communicate()[0]


def test_a_change_that_ends_every_connection_fails_in_the_end(relay, mount):
    top = mount(relay, "reconnect_timeout=1").path

    def cut_again():
        if relay.cuts < 100:
            time.sleep(0.05)
            relay.cut_at("Tmkdir", done=False)
        return float("inf")
    relay.budget = cut_again
    relay.cut_at("Tmkdir", done=False)
    with fails_with(errno.EIO):
        (top / "directory").mkdir()


def test_an_unlink_in_doubt_spares_a_newer_file(relay, export, mount):
    top = mount(relay).path
    (top / "file").touch()
    with opened(export / "file"):  # keeps its inode number from the newer file
        relay.cut_at("Tunlinkat", done=True)
        relay.open.clear()
        with background("unlink", top / "file") as unlink:
            wait_for(lambda: relay.cuts, "the cut")
            (export / "file").write_text("newer")
            relay.open.set()
            assert unlink.wait() == 0
    assert (export / "file").read_text() == "newer"


def test_open_files_come_back_or_are_stale(relay, export, mount):
    top = mount(relay).path
    (top / "directory").mkdir()
    with opened(top / "directory/kept") as kept, opened(top / "replaced") as replaced, \
            opened(top / "removed") as removed, opened(export / "replaced"):
        (top / "directory").rename(top / "moved")
        (top / "removed").unlink()
        with relay.outage():
            (export / "new").write_text("another's data")
            hand_over(export / "new")
            (export / "new").rename(export / "replaced")
        os.write(kept, b"data")
        os.fsync(kept)
        for fd in replaced, removed:
            with fails_with(errno.ESTALE):
                os.write(fd, b"data")
        assert (top / "replaced").read_text() == "another's data"
    assert (export / "moved/kept").read_text() == "data"


@pytest.mark.parametrize("mode", [0o444, 0o200, 0o000], ids=oct)
def test_an_open_file_comes_back_whatever_its_mode(mode, serve, export, mount):
    server = serve()
    mounted = mount(server)
    with opened(mounted.path / "pack", os.O_RDWR | os.O_CREAT | os.O_EXCL, mode) as fd:
        for piece in b"a", b"b":
            os.write(fd, piece)
            os.fsync(fd)  # or the start of a process would wait for it, in closing our descriptor
            restart(server, mounted)
        os.write(fd, b"c")
        os.fsync(fd)
        assert (export / "pack").stat().st_mode & 0o777 == mode
    (export / "pack").chmod(0o400)
    assert (export / "pack").read_bytes() == b"abc"


def test_opening_it_again_does_not_undo_a_chmod(serve, export, mount):
    server = serve()
    mounted = mount(server)
    for turn in range(8):
        name = f"pack-{turn}"
        with opened(mounted.path / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o444) as fd, \
                contextlib.ExitStack() as stack:
            chmods = []

            def meanwhile():
                await_log(mounted, "reconnecting")
                chmods.append(stack.enter_context(background("chmod", "400", mounted.path / name)))
                wait_until_blocked(chmods[0])
            restart(server, mounted, meanwhile=meanwhile)
            assert chmods[0].wait() == 0
            os.fsync(fd)
            assert (export / name).stat().st_mode & 0o777 == 0o400


def test_git_clone_lives_through_lost_connections(serve, export, mount, scratch, monkeypatch):
    (scratch / "gitconfig").write_text("[safe]\ndirectory = *\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(scratch / "gitconfig"))
    git = [tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run(*git, "init", scratch / "origin")
    for number in range(200):  # enough for the pack to be kept as one
        (scratch / f"origin/{number}").write_bytes(noise(20_000, number))
    run(*git, "-C", scratch / "origin", "add", ".")
    run(*git, "-C", scratch / "origin", "commit", "-m", "Start")
    server = serve()
    with Relay(scratch, server) as relay:
        mounted = mount(relay)
        relay.budget = lambda: 500_000  # so several cuts fall within the pack
        relay.cut()
        run(*git, "clone", f"file://{scratch}/origin", mounted.path / "clone")
        assert relay.cuts >= 16
        mounted.stop()
    run(*git, "-C", export / "clone", "fsck", "--full")
    assert run(*git, "-C", export / "clone", "status", "--short").stdout == ""


def test_changes_during_an_outage_show_and_so_do_later_ones(relay, export, mount):
    (export / "file").write_text("old")
    top = mount(relay).path
    with opened(top / "file", os.O_RDONLY) as fd:
        def view():
            return (top / "new").exists(), sorted(os.listdir(top)), os.pread(fd, 9, 0)
        assert view() == (False, ["file"], b"old")
        with relay.outage():
            (export / "new").touch()
            (export / "file").write_text("new")
        wait_for(lambda: view() == (True, ["file", "new"], b"new"), "the first change", 20)
        (export / "new").unlink()
        (export / "file").write_text("end")
        wait_for(lambda: view() == (False, ["file"], b"end"), "the second change", 20)


def test_a_reboot_fails_the_next_fsync_of_unsynced_files_only(relay, mount):
    top = mount(relay).path
    with opened(top / "synced") as synced, opened(top / "unsynced") as unsynced:
        for fd in synced, unsynced:
            os.write(fd, b"data")
            os.fstat(fd)
        os.fsync(synced)
        relay.alter = lambda frame: \
            frame[:-16] + b"another boot id." if frame[4] == wire.NUMBERS["Rresume"] else frame
        relay.cut()
        os.fsync(synced)
        with fails_with(errno.EIO):
            os.fsync(unsynced)
        os.fsync(unsynced)


def test_callers_wait_and_can_be_interrupted(serve, export, mount):
    server = serve()
    (export / "file").write_text("text")
    mounted = mount(server)
    server.kill()
    wait_for(lambda: "lost" in mounted.log(), "the loss")
    with background("cat", mounted.path / "file") as patient, \
            background("cat", mounted.path / "other") as impatient:
        wait_until_blocked(patient)
        wait_until_blocked(impatient)
        impatient.terminate()
        assert impatient.wait(30) == -signal.SIGTERM
        server.start()
        assert patient.communicate()[0] == "text"


def test_a_silent_server_gives_eio_and_then_comes_back(serve, export, mount):
    server = serve()
    (export / "file").write_text("text")
    mounted = mount(server, "reconnect_timeout=1")
    freeze(server)
    with fails_with(errno.EIO):
        (mounted.path / "file").read_text()
    assert "the server does not answer" in mounted.log()
    server.thaw()
    wait_for(lambda: "reconnected" in mounted.log(), "the reconnection")
    assert (mounted.path / "file").read_text() == "text"


def test_noreconnect_fails_at_once(serve, mount):
    server = serve()
    top = mount(server, "noreconnect").path
    server.kill()
    server.start()
    with fails_with(errno.EIO):
        (top / "new").mkdir()
