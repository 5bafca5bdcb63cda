"""Addresses, exports, signals and mistakes on the command line."""
import errno
import os
import shlex
import signal
import socket
import subprocess

import pytest

from processes import SANDBOX_FLAGS, Server, hand_over, program, run, tool, wait_for
from talk import ROOT, Talk, errno_of

NINEPIND = [program("ninepind"), *SANDBOX_FLAGS]


@pytest.mark.parametrize("listen", ["tcp", "[::1]:0", "localhost:0", "unix"])
def test_addresses(serve, export, listen):
    with Talk(serve(listen=listen)) as client:
        assert client.getattr(ROOT).qid[2] == export.stat().st_ino


@pytest.mark.parametrize("how", ["stdio", "fd"])
def test_one_chosen_peer(export, how):
    ours, theirs = socket.socketpair()
    address, options = {"stdio": ("stdio", {"stdin": theirs, "stdout": theirs}),
                        "fd": (f"fd:{theirs.fileno()}", {"pass_fds": [theirs.fileno()]})}[how]
    with subprocess.Popen([*NINEPIND, "--listen", address, export], stderr=subprocess.PIPE,
                          **options) as server:
        theirs.close()
        with Talk(ours) as client:
            assert client.getattr(ROOT).qid[2] == export.stat().st_ino
        assert (server.wait(30), server.stderr.read()) == (0, b"")


def test_socket_activation_and_readiness(scratch, export, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    notices = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    notices.bind(str(scratch / "notify"))
    notices.settimeout(30)
    server = cleanup.enter_context(subprocess.Popen(
        ["sh", "-c", 'LISTEN_PID=$$ exec "$@" 3<&0 </dev/null', "sh", *NINEPIND, export],
        stdin=listener,
        env={**os.environ, "LISTEN_FDS": "1", "NOTIFY_SOCKET": f"{scratch}/notify"}))
    cleanup.callback(server.terminate)
    assert notices.recv(99) == b"READY=1"
    with Talk(socket.create_connection(listener.getsockname())) as client:
        assert client.getattr(ROOT).qid[2] == export.stat().st_ino


def test_anames(serve, scratch, export):
    (export / "inner/deep").mkdir(parents=True)
    (scratch / "a=b").mkdir()
    hand_over(export)
    server = serve(exports=[f"home={export}", f"in={export}/inner", scratch / "a=b"])
    for aname, path in [("home", export), ("/home/", export), (export, export),
                        ("home/inner/./deep", export / "inner/deep"), ("in", export / "inner"),
                        (f"{export}//inner/deep", export / "inner/deep"),
                        (scratch / "a=b", scratch / "a=b")]:
        with Talk(server, aname=str(aname)) as client:
            assert client.walk(ROOT, 1, [".."]).qids[0][2] == path.stat().st_ino
    for aname in "", "hom", "homer", "home/none", str(scratch):
        assert errno_of(Talk, server, aname=aname) == errno.ENOENT
    assert 'refused to attach "homer": there is no such export' in server.log()
    with Talk(server, aname="home") as client:
        client.attach(9, 0xFFFFFFFF, "", "in", os.geteuid())
        assert errno_of(client.renameat, 9, "deep", ROOT, "x") == errno.EXDEV


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_socket_goes_and_a_stale_one_is_no_obstacle(serve, scratch, export, stop):
    server = serve(listen=str(scratch / "socket"))
    second = run(*NINEPIND, "--listen", server.address, export, status=1)
    assert "Address already in use" in second.stderr
    server.kill()
    assert (scratch / "socket").exists()
    server.start()
    with Talk(server) as client:
        client.create("f")
        server.process.send_signal(stop)
        assert (client.receive(), server.process.wait(30)) == (None, 0)
    assert not (scratch / "socket").exists()


def test_the_server_does_not_outlive_its_steward(serve):
    server = serve()
    os.kill(int(run(tool("pgrep"), "-P", server.pid).stdout), signal.SIGKILL)
    assert server.process.wait(30) == 1 and "looks up users has died" in server.log()
    server.kill()


def test_a_file_in_the_sockets_place_is_kept(scratch, export):
    (scratch / "notes").write_text("mine")
    run(*NINEPIND, "--listen", scratch / "notes", export, status=1)
    assert (scratch / "notes").read_text() == "mine"


@pytest.mark.parametrize("arguments, status, words", [
    (["--frobnicate", "."], 2, "unknown option --frobnicate"),
    ([".", "--listen"], 2, "--listen needs a value"),
    ([], 2, "name a directory"),
    (["/no/such/place"], 1, "/no/such/place: No such file or directory; check the path"),
    (["/dev/null"], 1, "Not a directory; name a directory"),
    (["home=~/share"], 1, "write $HOME"),
    (["127.0.0.1:5640", "."], 1, "put an address after --listen"),
    (["a=.", "a=.."], 2, "another export has that name"),
    (["--listen", "5640", "."], 2, "HOST:PORT"),
    (["--check", "--listen", "0.0.0.0:5640", "."], 2, "--allow CIDR"),
    (["--check", "--listen", "vsock:564", "--allow", "10.0.0.0/8", "."], 2, "--allow vsock:CID"),
    (["--listen", "fd:5", "."], 1, "fd:5: it is not an open socket"),
    (["--allow", "10.0.0.0/33", "."], 2, "prefix"),
    (["--squash", "no-such-user", "."], 2, "no such user"),
    (["--max-fids", "0", "."], 2, "--max-fids 0: expected a whole number"),
])
def test_mistakes_get_one_line(arguments, status, words):
    lines = run(*NINEPIND, *arguments, status=status).stderr.splitlines()
    assert len(lines) == 1 and words in lines[0]


def test_the_printed_command_survives_a_shell(root, scratch, cleanup):
    shared = scratch / "it's a share"
    shared.mkdir()
    server = cleanup.enter_context(Server(scratch, [shared]))
    assert "cache=none" in server.log()
    command = server.log().partition("with FUSE:")[2].splitlines()[0]
    words = run("sh", "-c", f"printf '%s\\n' {command}").stdout.splitlines()
    assert words == ["ninepin-mount", server.address, "MOUNTPOINT", "-o", f"aname={shared}"]


def test_the_printed_commands_survive_a_comma(serve, mount, scratch, export):
    shared = scratch / "a,ro\\b"
    shared.mkdir()
    (shared / "file").touch()
    assert "cache=mmap /" in serve(exports=[shared], squash_root=False).log()
    server = serve(exports=[shared, export])
    assert f"comma in {shared}; serve it as NAME=DIR" in server.log()
    option = shlex.split(server.log().partition("with FUSE:")[2].splitlines()[0])[-1]
    assert os.listdir(mount(server, option).path) == ["file"]


# Each long option of version 0.1.0, which took any start of one that no other had.
RELEASED_OPTIONS = """listen allow read-only no-root-squash squash map-owners max-connections
    max-fids max-open-files max-locks max-requests max-xattr max-memory handshake-timeout payload
    busy-poll no-sandbox trace config check help version""".split()


@pytest.mark.parametrize("name", RELEASED_OPTIONS)
def test_released_abbreviations_keep_their_meaning(name, export):
    def outcome(word):
        result = run(*NINEPIND, "--check", export, f"--{word}=?", status=None)
        return result.returncode, result.stderr.replace(f"--{word} ", f"--{name} ")

    starts = [name[:length] for length in range(1, len(name))]
    for start in starts:
        if sum(other.startswith(start) for other in RELEASED_OPTIONS) == 1:
            assert outcome(start) == outcome(name)


def test_abbreviated_switches(serve, export):
    server = serve("--re", "--tra")
    with Talk(server) as client:
        assert errno_of(client.create, "f") == errno.EROFS
    assert "Tlcreate" in server.log()


def test_trace(serve):
    server = serve("--trace")
    with Talk(server) as client:
        errno_of(client.walk, ROOT, 7, ["new\nline"])
    wait_for(lambda: "ENOENT" in server.log(), "the trace")
    assert [line for line in server.log().splitlines() if ": #" in line][-2:] == [
        'ninepind: #1 <- Twalk tag=0 fid=0 newfid=7 name="new\\x0aline"',
        "ninepind: #1 -> Rlerror tag=0 ecode=2 (ENOENT)"]
