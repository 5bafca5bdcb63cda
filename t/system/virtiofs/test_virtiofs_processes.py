"""The processes of ninepin-virtiofsd: their sandbox, their restart, their log and their end.

t/unit/sandbox.c shows what the sandbox forbids."""
import os
import pathlib
import re
import signal
import socket
import types

import pytest

from processes import program, run, wait_for
from trouble import await_log, descriptors, figure
from virtiofsd import Virtiofsd, all_processes, check_serves, children_of


def process(pid):
    return types.SimpleNamespace(pid=pid)


def descendants(pid):
    return {found for child in children_of(pid) for found in {child.pid, *descendants(child.pid)}}


def left_of(pids):
    return [found for found in all_processes() if found.pid in pids]


def await_restart(daemon, count=1):
    wait_for(lambda: daemon.log().count("reconnected to") == count, "a new server")


@pytest.fixture
def daemon(scratch, export, cleanup):
    return cleanup.enter_context(Virtiofsd(scratch, export, start_new_session=True))


@pytest.mark.unsanitized
@pytest.mark.parametrize("flags, logged, device_filters, server_filters", [
    ([], ", seccomp, Landlock", 1, 1),
    (["--sandbox=chroot"], ", seccomp, Landlock", 1, 1),
    (["--sandbox=none"], ", seccomp", 1, 1),
    (["--seccomp=none"], ", Landlock", 0, 1),
    (["--sandbox=none", "--seccomp=none"], "", 0, 0),
    (["--no-sandbox"], "", 0, 0),
])
def test_the_sandbox_is_as_asked(flags, logged, device_filters, server_filters, scratch, export):
    inherited = figure(process("self"), "Seccomp_filters")
    with Virtiofsd(scratch, export, flags) as daemon:
        if "no usable Landlock" in daemon.log():
            pytest.skip("needs Landlock")
        assert f"sandbox: no capabilities, no-new-privileges{logged}\n" in daemon.log()
        status = pathlib.Path(f"/proc/{daemon.pid}/status").read_text()
        assert re.findall(r"^Cap(?:Prm|Eff):\t(\w+)", status, re.MULTILINE) == ["0" * 16] * 2
        assert figure(daemon, "NoNewPrivs") == 1
        assert figure(daemon, "Seccomp_filters") == inherited + device_filters
        assert figure(process(daemon.server_pid), "Seccomp_filters") == inherited + server_filters


def test_a_killed_server_is_started_again_and_nothing_piles_up(daemon):
    def load():
        helper = process(daemon.helper_pid)
        return len(descendants(daemon.pid)), descriptors(daemon), descriptors(helper)

    with check_serves(daemon.socket):
        before = load()
        for count in range(1, 11):
            os.kill(daemon.server_pid, signal.SIGKILL)
            await_restart(daemon, count)
        wait_for(lambda: load() == before, "as many processes and descriptors as at first")
        assert daemon.log().count("the private ninepind has died: Killed") == 10


def test_a_server_that_hangs_is_killed_and_its_successor_answers(scratch, export):
    (export / "small-0").write_bytes((1).to_bytes(8, "little").ljust(4096, b"\0"))
    with Virtiofsd(scratch, export, ["--reconnect-timeout=3"]) as daemon:
        hung = daemon.server_pid
        os.kill(hung, signal.SIGSTOP)
        run(program("t/bench/ring/load"), daemon.socket, "open", 4096, 1, 1)
        assert daemon.process.wait(60) == 0
        assert "reconnected to" in daemon.log() and not left_of({hung})


def test_a_restart_serves_the_same_directory_though_another_has_its_path(daemon, scratch, export):
    export.rename(scratch / "moved")
    export.symlink_to(scratch)
    os.kill(daemon.server_pid, signal.SIGKILL)
    await_restart(daemon)
    assert daemon.server_directory() == scratch / "moved"


def test_a_lost_server_is_dialled_again(scratch, serve):
    server = serve(listen="tcp")
    with Virtiofsd(scratch, server) as daemon:
        server.kill()
        await_log(daemon, f"cannot connect to {server.address}: Connection refused; is the server")
        server.start()
        await_restart(daemon)


@pytest.mark.parametrize("ending", ["disconnect", "SIGTERM", "SIGHUP", "SIGINT to the group",
                                    "SIGTERM unconnected"])
def test_a_clean_end_leaves_nothing(ending, daemon, cleanup):
    family = descendants(daemon.pid)
    assert daemon.server_pid in family
    if "unconnected" not in ending:
        front_end = cleanup.enter_context(check_serves(daemon.socket))
    if ending == "disconnect":
        front_end.close()
    else:
        send = os.killpg if "group" in ending else os.kill
        send(daemon.pid, signal.Signals[ending.split()[0]])
    assert daemon.process.wait(60) == 0
    assert left_of(family) == [] and not daemon.socket.exists()
    assert "lost" not in daemon.log() and "died" not in daemon.log()


def kill_and_await_the_rest(daemon):
    """The helper itself is then for init to reap, which in a container it may never do."""
    family, helper = descendants(daemon.pid), daemon.helper_pid
    daemon.kill()
    wait_for(lambda: all(left.pid == helper and left.state == "Z" for left in left_of(family)),
             "the other processes to end")
    assert not daemon.socket.exists()


@pytest.mark.parametrize("server_is_stopped", [False, True])
def test_sigkill_leaves_nothing(server_is_stopped, daemon):
    with check_serves(daemon.socket):
        if server_is_stopped:
            os.kill(daemon.server_pid, signal.SIGSTOP)
        kill_and_await_the_rest(daemon)


@pytest.mark.parametrize("ending", [Virtiofsd.stop, kill_and_await_the_rest])
def test_it_ends_while_dialling_blocks(ending, scratch, serve, cleanup):
    """A connect(2) to a listener whose backlog is full blocks."""
    server = serve()
    daemon = cleanup.enter_context(Virtiofsd(scratch, server))
    path = server.address.removeprefix("unix:")
    full, filler = (cleanup.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
    os.unlink(path)
    full.bind(path)
    full.listen(0)
    filler.connect(path)
    server.kill()
    wait_for(lambda: figure(process(daemon.helper_pid), "Threads") > 1, "the helper to dial")
    ending(daemon)
    assert not daemon.socket.exists() and "timed out" not in daemon.log()


def test_without_the_helper_it_serves_until_the_server_dies(daemon):
    server = daemon.server_pid
    os.kill(daemon.helper_pid, signal.SIGKILL)
    with check_serves(daemon.socket):
        assert "lost" not in daemon.log()
        os.kill(server, signal.SIGKILL)
        await_log(daemon, "the helper process has died; start the daemon again")


def test_the_log_goes_to_syslog(root, scratch, export, cleanup):
    """In a mount namespace of its own, with scratch/dev as /dev."""
    def await_line(pattern):
        line = re.compile(rf"<\d+>.* ninepin-virtiofsd\[\d+\]: {pattern}")
        while not line.fullmatch(log.recv(9000).decode()):
            pass

    (scratch / "dev").mkdir()
    log = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    log.bind(str(scratch / "dev/log"))
    log.settimeout(60)
    prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /dev && exec "$@"',
              scratch / "dev"]
    daemon = Virtiofsd(scratch, export, ["--syslog"], prefix=prefix)
    cleanup.push(daemon)
    cleanup.callback(log.close)  # first, since a log that nobody reads holds up the helper
    daemon.launch(daemon.command, daemon.socket.exists)
    await_line("ready")
    export.rmdir()
    os.kill(daemon.server_pid, signal.SIGKILL)
    await_line("lost the private ninepind: .*")
    await_line("ninepind: cannot export .*")
    assert daemon.log() == ""
