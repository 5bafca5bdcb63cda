"""Nothing is repeated while the connection that it was first sent on may still be alive."""
import errno
import fcntl
import os

import pytest

import wire
from links import ServerPerDial
from mounted import background, can_lock, fails_with, opened
from relay import Relay
from trouble import await_log

IN_DOUBT = "is in doubt: the lost connection may still carry it out"


@pytest.fixture
def sshd(scratch, export, cleanup):
    return cleanup.enter_context(ServerPerDial(scratch, export))


def test_its_queued_write_never_lands_on_newer_data(sshd, export, mount):
    mounted = mount(sshd, "reconnect_timeout=4")
    with opened(mounted.path / "file") as fd:
        old = sshd.freeze()
        os.pwrite(fd, b"first", 0)
        await_log(mounted, "reconnected")
        os.pwrite(fd, b"later", 0)
        os.fsync(fd)
        sshd.await_end(old)
    assert (export / "file").read_bytes() == b"later"


def test_its_queued_removal_never_takes_a_newer_file(sshd, export, mount):
    mounted = mount(sshd, "reconnect_timeout=4")
    (mounted.path / "file").write_text("first")
    assert (mounted.path / "file").stat().st_size == 5
    old = sshd.freeze()
    (mounted.path / "file").unlink()
    (mounted.path / "file").write_text("later")
    sshd.await_end(old)
    assert (export / "file").read_text() == "later"


def test_its_locks_pass_to_the_new_one(sshd, export, mount):
    mounted = mount(sshd, "reconnect_timeout=4")
    with opened(mounted.path / "file") as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        sshd.freeze()
        os.fsync(fd)
        os.write(fd, b"data")
        os.fsync(fd)
        assert not can_lock(export / "file")
        fcntl.lockf(fd, fcntl.LOCK_UN)
        assert can_lock(export / "file")


def test_another_mount_keeps_its_server(sshd, mount):
    bystander = mount(sshd)
    (its_server,) = sshd.servers()
    mounted = mount(sshd, "reconnect_timeout=4")
    sshd.freeze()
    (mounted.path / "file").write_text("text")
    assert (bystander.path / "file").read_text() == "text"
    assert its_server in sshd.servers() and "lost" not in bystander.log()


def test_without_proof_what_was_in_flight_fails_and_is_logged(sshd, export, mount):
    mounted = mount(sshd, "reconnect_timeout=4", "nodialect")
    with opened(mounted.path / "file") as fd:
        sshd.freeze()
        os.pwrite(fd, b"first", 0)
        with fails_with(errno.EIO):
            os.fsync(fd)
    assert f"a change to file {IN_DOUBT}" in mounted.log()
    assert (export / "file").read_bytes() == b""
    (mounted.path / "other").write_text("the rest goes on")
    assert (export / "other").read_text() == "the rest goes on"


@pytest.mark.parametrize("kind, command", [("Tmkdir", "mkdir new"), ("Tunlinkat", "unlink a"),
                                           ("Trenameat", "mv a b"), ("Tsetattr", "chmod 600 a")])
def test_without_proof_no_kind_of_change_is_repeated(kind, command, scratch, serve, export, mount):
    with Relay(scratch, serve()) as relay:
        mounted = mount(relay, "nodialect")
        (mounted.path / "a").touch(0o644)
        relay.cut_at(kind, done=False)
        with background("sh", "-c", f"cd $0; {command}", mounted.path) as caller:
            assert "Input/output error" in caller.communicate()[0]
        assert IN_DOUBT in mounted.log()
        mounted.stop()
    assert os.listdir(export) == ["a"] and (export / "a").stat().st_mode & 0o777 == 0o644


def test_dialect_1_gives_proof_within_one_server(scratch, serve, export, mount, cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve(), offer=wire.DIALECT))
    top = mount(relay).path
    relay.cut_at("Twrite", done=False)
    (top / "file").write_text("text")
    assert relay.cuts == 1 and ["Tsession"] in relay.requests
    assert (export / "file").read_text() == "text"


def test_dialect_1_gives_none_for_a_server_that_is_new(sshd, scratch, mount, cleanup):
    relay = cleanup.enter_context(Relay(scratch, sshd, offer=wire.DIALECT))
    mounted = mount(relay)
    with opened(mounted.path / "file") as fd:
        relay.cut_at("Twrite", done=False)
        os.write(fd, b"data")
        with fails_with(errno.EIO):
            os.fsync(fd)
    assert IN_DOUBT in mounted.log()
