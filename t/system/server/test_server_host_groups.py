"""Chains that ask for their caller's groups from the host's database."""
import contextlib
import errno
import os
import pathlib
import signal

import pytest

import wire
from host_files import with_accounts
from processes import wait_for
from talk import ROOT, WRITE, Talk
from trouble import ONE_CPU, await_nothing_left, descriptors

ALICE, BOB, STRANGER, TEAM = 4001, 4002, 4003, 4500


@pytest.fixture
def server(root, serve, scratch, export):
    """Alice is in the team and in root's group, each of which alone may write one file."""
    (scratch / "passwd").write_text(f"alice:x:{ALICE}:{ALICE}::/:\nbob:x:{BOB}:{BOB}::/:\n")
    (scratch / "group").write_text(f"root:x:0:alice\nteam:x:{TEAM}:alice\n")
    export.chmod(0o777)
    for name, gid in ("team", TEAM), ("root", 0):
        (export / name).touch()
        os.chown(export / name, 0, gid)
        (export / name).chmod(0o060)
    return serve(prefix=[*ONE_CPU, *with_accounts(scratch)])


@pytest.fixture
def client(server):
    with Talk(server, wire.DIALECT_2) as talk:
        talk.resume(ROOT, wire.FEATURES)
        yield talk


def open_error(client, name, uid):
    [reply] = client.run_chain(("Tlopen", client.find(name), WRITE), uid=uid, gid=uid,
                               groups=wire.GROUPS_OF_HOST)
    return getattr(reply, "ecode", 0)


def send_mkdir(client, tag, uid):
    client.send("Tchain", tag, uid, uid, wire.GROUPS_OF_HOST,
                wire.encode("Tmkdir", 0, ROOT, f"d{tag}", 0o755, wire.NONUNAME))


@contextlib.contextmanager
def hung_name_service(server):
    helper = int(pathlib.Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())
    os.kill(helper, signal.SIGSTOP)
    try:
        wait_for(lambda: ") T " in pathlib.Path(f"/proc/{helper}/stat").read_text(), "the stop")
        yield
    finally:
        os.kill(helper, signal.SIGCONT)


def test_each_user_gets_its_own_groups_but_never_roots(client):
    for _ in "looked up", "cached":
        assert [open_error(client, "team", uid) for uid in (ALICE, BOB, STRANGER, 0)] == [
            0, errno.EACCES, errno.EACCES, errno.EACCES]
        assert open_error(client, "root", ALICE) == errno.EACCES


def test_more_users_than_the_cache_holds(client):
    for uid in range(5000, 5200):
        assert (open_error(client, "team", ALICE), open_error(client, "team", uid)) == (
            0, errno.EACCES)


def test_new_files_get_the_gid_of_the_chain(client, export):
    client.run_chain(("Tmkdir", ROOT, "d", 0o755, wire.NONUNAME), uid=ALICE, gid=4600,
                     groups=wire.GROUPS_OF_HOST)
    assert ((export / "d").stat().st_uid, (export / "d").stat().st_gid) == (ALICE, 4600)


def test_it_needs_the_feature(server):
    with Talk(server, wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES & ~wire.HOST_GROUPS)
        assert open_error(client, "team", ALICE) != 0


@pytest.mark.unsanitized
def test_a_change_to_the_database_arrives(client, scratch):
    assert open_error(client, "team", ALICE) == 0
    (scratch / "group").write_text(f"team:x:{TEAM}:\n")
    fid = client.find("team")
    wait_for(lambda: client.run_chain(("Taccess", fid, os.W_OK), uid=ALICE, gid=ALICE,
                                      groups=wire.GROUPS_OF_HOST)[0].kind == "Rlerror",
             "Alice to leave the team")


def test_a_hung_name_service_holds_up_only_new_users(server, client, export):
    assert open_error(client, "team", ALICE) == 0
    with hung_name_service(server):
        send_mkdir(client, 1, BOB)
        assert open_error(client, "team", ALICE) == 0
        assert not (export / "d1").exists()
    assert wire.steps(client.receive().data)[0].kind == "Rmkdir"


def test_a_client_may_leave_during_its_look_ups(server, export):
    before = descriptors(server)
    with Talk(server, wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES)
        with hung_name_service(server):
            for tag in range(1, 41):
                send_mkdir(client, tag, 5000 + tag)
            client.flush(40)  # more than a work queue has threads for, so it has not started
            client.close()
    await_nothing_left(server, before)
    assert not (export / "d40").exists()
