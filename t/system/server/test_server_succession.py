"""The monitor: which program follows, successors that fail, systemd, and the end."""
import errno
import os
import shutil
import signal
import socket
import subprocess

import pytest

import wire
from processes import (Server, children, hand_over, has_ended, program, run, thread_states,
                       wait_for)
from succession import SAYING_RESTORED, SAYING_SERVING, Fragile, move_on
from talk import BOTH, ROOT, Talk, as_user, errno_of
from trouble import WRITE_LOCK, await_log, figure, is_unlocked


@pytest.fixture
def installed(scratch, export, cleanup):
    """installed(*flags) starts a server from a copy of the program, which is `path`."""
    def start(*flags, exports=(export,), **options):
        server = Server(scratch, exports, flags, **options)
        server.path = scratch / "ninepind"
        install(server)
        server.command[server.command.index(program("ninepind"))] = server.path
        return cleanup.enter_context(server)
    return start


def install(server, script=None):
    """As a package manager does: the old file stays as it is, under no name."""
    new = server.path.with_name("new")
    if script:
        new.write_text(f"#!/bin/sh\n{script}\n")
    else:
        shutil.copy(program("ninepind"), new)
    new.chmod(0o755)
    new.rename(server.path)


def runs_installed(server):
    return os.path.samefile(f"/proc/{server.pid}/exe", server.path)


def test_only_an_upgrade_takes_the_new_program(installed, scratch, export):
    (scratch / "conf").write_text(f"[export a]\npath = {export}\n")
    server = installed("--config", scratch / "conf", exports=[])
    install(server)
    move_on(server, "--reload")
    assert not runs_installed(server)
    assert open(f"/proc/{server.pid}/comm").read() == "ninepind\n"
    move_on(server)
    assert runs_installed(server)
    move_on(server, "--reload")
    assert runs_installed(server)


@pytest.mark.parametrize("script, words", [
    (None, "ninepind: No such file or directory"),
    ("exit 7", "the successor has exited with status 7"),
    ("kill -SEGV $$", "the successor has died: Segmentation fault"),
    ("exec bash -c 'printf x >&$NINEPIND_MONITOR'", "the successor has exited with status 0"),
])
def test_a_broken_program_changes_nothing(installed, script, words):
    server = installed(prefix=["prlimit", "--core=0"])
    with Talk(server) as client:
        fid = client.create("f")
        install(server, script) if script else server.path.unlink()
        assert "goes on as it was" in server.replace(status=1).stderr
        assert words in server.log()
        assert client.write(fid, 0, b"x").count == 1
        install(server)
        move_on(server)
        assert client.read(fid, 0, 9).data == b"x"


@pytest.fixture
def fragile(scratch, export, cleanup):
    return cleanup.enter_context(Fragile(scratch, export))


@pytest.mark.unsanitized
def test_a_crash_at_any_stage_leaves_locks_and_watches_alone(fragile, export):
    def check():
        (export / "f").write_text("host")
        assert not is_unlocked(export / "f")
        assert "f" in [change.name for change in wire.records(wire.CHANGE, client.receive().data)]
        client.send("Tchanges", 1, 8192)
        with Talk(fragile) as newcomer:
            assert newcomer.stat("f").size == 4

    with Talk(fragile, wire.DIALECT) as client:
        client.lock(client.create("f"), WRITE_LOCK, 0, 0, 1, 1)
        client.watch(ROOT, 1)
        client.send("Tchanges", 1, 8192)
        fragile.crash_at_each_stage(check)
        check()


def hang_successor(server, stage=SAYING_RESTORED):
    """It has the sessions, and the old server waits for the outcome."""
    old = server.pid
    server.plan_crash(stage, signal.SIGSTOP)
    server.process.send_signal(signal.SIGUSR2)
    wait_for(lambda: server.pid != old and thread_states(server.pid) == {"T"}, "it to hang")


@pytest.mark.unsanitized
@pytest.mark.parametrize("stage", [SAYING_RESTORED, SAYING_SERVING])
def test_a_successor_that_hangs_is_given_up(fragile, stage):
    with Talk(fragile) as client:
        fid = client.create("f")
        hang_successor(fragile, stage)
        assert client.write(fid, 0, b"x").count == 1
        await_log(fragile, "the successor took too long")
        wait_for(lambda: len(fragile.servers()) == 1, "it to be killed")


@pytest.mark.unsanitized
def test_sigterm_ends_a_hand_over_too(fragile):
    with Talk(fragile) as client:
        hang_successor(fragile)
        servers = fragile.servers()
        fragile.process.terminate()
        assert (client.receive(), fragile.process.wait(30)) == (None, 0)
    wait_for(lambda: all(map(has_ended, servers)), "both to end")
    assert not (fragile.home / "socket").exists()


@pytest.mark.parametrize("listen", ["unix", "tcp"])
def test_sigkill_ends_everything_and_frees_the_address(serve, export, listen):
    server = serve(listen=listen)
    with Talk(server) as client:
        client.lock(client.create("f"), WRITE_LOCK, 0, 0, 1, 1)
        move_on(server)
        family = [server.pid, *children(server.pid)]
        server.process.kill()
        server.process.wait()
        server.start()
        assert client.receive() is None
    wait_for(lambda: all(map(has_ended, family)), "the server and its helper to end")
    assert is_unlocked(export / "f")


def test_the_monitor_dies_as_the_server_does(serve):
    server = serve()
    move_on(server)
    os.kill(server.pid, signal.SIGKILL)
    assert server.process.wait(30) == -signal.SIGKILL
    assert not (server.home / "socket").exists()
    server.kill()


def test_a_signal_to_the_whole_group_is_one_hand_over(serve):
    server = serve(start_new_session=True)
    with Talk(server) as client:
        os.killpg(server.process.pid, signal.SIGUSR2)
        await_log(server, "handed over")
        os.killpg(server.process.pid, signal.SIGHUP)
        await_log(server, "there is nothing to reload without --config")
        client.getattr(ROOT)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(30) == 0
    assert server.log().count("handed over") == 1


@pytest.mark.unsanitized
def test_systemd_hears_of_readiness_from_the_main_pid_after_the_sandbox(serve, scratch, cleanup):
    def notice():
        text, [(_, _, sender)], _, _ = notices.recvmsg(99, 99)
        assert int.from_bytes(sender[:4], "little") == server.process.pid
        return text.decode().splitlines()[0]

    notices = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    notices.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    notices.bind(str(scratch / "notify"))
    notices.settimeout(30)
    environment = {**os.environ, "NOTIFY_SOCKET": f"{scratch}/notify"}
    server = Server(scratch, [scratch], env=environment)
    server.launch([*server.command, "--listen", server.address], lambda: True, env=environment)
    cleanup.callback(server.stop)
    assert notice() == "READY=1"
    assert figure(server, "NoNewPrivs") == 1 and "sandbox: no-new-privileges" in server.log()
    server.process.send_signal(signal.SIGUSR2)
    assert (notice(), notice()) == ("RELOADING=1", "READY=1")
    assert "handed over" in server.log() and figure(server, "NoNewPrivs") == 1


def test_an_ordinary_user_hands_over_and_no_other_may_ask(root, installed, scratch, export):
    (export / "f").write_text("data")
    hand_over(export)
    server = installed(prefix=as_user(export.stat().st_uid))
    ask = [server.path, "--upgrade", server.process.pid]
    with Talk(server) as client:
        fid = client.open("f", BOTH)
        assert "belongs to another user" in run(*as_user(4001), *ask, status=1).stderr
        run(*as_user(export.stat().st_uid), *ask)
        run(*ask)
        assert client.read(fid, 0, 9).data == b"data"
        assert errno_of(client.getattr, 99) == errno.EBADF
    assert server.log().count("handed over") == 2


def test_the_monitor_itself_refuses_another_user(root, serve):
    server = serve()
    name = f"ninepind/{os.stat('/proc/self/ns/pid').st_ino}/{server.process.pid}"
    with socket.socket(socket.AF_UNIX) as asker:
        os.seteuid(4001)
        try:
            asker.connect(f"\0{name}")
        finally:
            os.seteuid(0)
        assert asker.recv(1) == b""
    with socket.socket(socket.AF_UNIX) as asker:
        asker.connect(f"\0{name}")
        asker.send(b"u")
        assert asker.recv(1) == b"y"
    assert server.log().count("handed over") == 1


def test_a_process_that_is_no_monitor_is_left_alone(cleanup):
    bystander = cleanup.enter_context(subprocess.Popen(["sleep", "600"]))
    cleanup.callback(bystander.kill)
    assert "give the pid that was started" in run(program("ninepind"), "--upgrade", bystander.pid,
                                                  status=3).stderr
    assert bystander.poll() is None


@pytest.mark.parametrize("arguments, words", [
    (["--reload", "0"], "expected the pid"), (["--upgrade", ""], "expected the pid"),
    (["--reload", "1", "."], "stand alone"), (["--reload", "1", "--upgrade", "1"], "stand alone")])
def test_wrong_usage(arguments, words):
    assert words in run(program("ninepind"), *arguments, status=2).stderr
