"""How ninepin-virtiofsd starts: its socket, its directory or server, and what it prints."""
import os
import pathlib
import re
import shlex
import shutil
import socket
import stat
import types
from xml.etree import ElementTree

import pytest

from processes import NOBODY, SANDBOX_FLAGS, program, run
from virtiofsd import Virtiofsd, check_serves

DAEMON = program("ninepin-virtiofsd")


def failure(*words, daemon=DAEMON, **options):
    return run(daemon, *SANDBOX_FLAGS, *words, status=1, timeout=60, **options).stderr


@pytest.mark.parametrize("name", ["a=b", "a,b", "-x", "--read-only", ".", "é 'x'"])
def test_any_directory_can_be_shared(name, scratch, export):
    (export / name).mkdir(exist_ok=True)
    with Virtiofsd(scratch, name, cwd=export) as daemon, check_serves(daemon.socket):
        assert daemon.server_directory() == export / name


@pytest.mark.parametrize("name, cause", [
    ("missing", "No such file or directory; --shared-dir must name a directory"),
    ("file", "Not a directory"),
    ("~/src", "No such file or directory; the shell left the ~ alone"),
])
def test_a_bad_directory_fails_before_there_is_a_socket(name, cause, scratch):
    (scratch / "file").touch()
    [line] = failure("--socket-path=socket", f"--shared-dir={name}", cwd=scratch).splitlines()
    assert f"cannot share {name}: {cause}" in line
    assert os.listdir(scratch) == ["file"]


def test_a_server_that_cannot_be_had_fails_before_there_is_a_socket(scratch, serve):
    assert "cannot connect to ./none: No such file or directory; is the server listening" in \
        failure("--socket-path=socket", "--server=./none", cwd=scratch)
    assert 'has no export "none"' in \
        failure("--socket-path=socket", "--server", serve().address, "--aname=none", cwd=scratch)
    assert "--server=fd:3: no descriptor is open" in \
        failure("--socket-path=socket", "--server=fd:3", cwd=scratch)
    assert not (scratch / "socket").exists()


@pytest.mark.parametrize("kind", ["unix", "tcp", "diod", "exec", "fd"])
def test_each_kind_of_server_is_reached(kind, scratch, export, serve, cleanup, request):
    options = {}
    if kind == "diod":
        server = request.getfixturevalue("diod")
    elif kind == "exec":
        command = shlex.join([program("ninepind"), *SANDBOX_FLAGS, "--listen=stdio", str(export)])
        server = types.SimpleNamespace(address=f"exec:{command}", aname="")
    elif kind == "fd":
        connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(serve().address.removeprefix("unix:"))
        server = types.SimpleNamespace(address=f"fd:{connection.fileno()}", aname="")
        options = {"pass_fds": [connection.fileno()]}
    else:
        server = serve(listen=kind)
    with Virtiofsd(scratch, server, **options) as daemon, check_serves(daemon.socket):
        assert f"{server.address}, read-write" in daemon.log()


def test_ninepind_is_looked_for_beside_the_real_executable(scratch, export):
    copy = shutil.copy(DAEMON, scratch)
    assert f"cannot run {scratch}/ninepind: No such file or directory; it must be beside" in \
        failure("--socket-path=socket", "--shared-dir", export, daemon=copy, cwd=scratch)
    (scratch / "virtiofsd").symlink_to(DAEMON)
    daemon = Virtiofsd(scratch, export)
    daemon.command[0] = scratch / "virtiofsd"
    with daemon:
        check_serves(daemon.socket).close()


def test_an_inherited_socket_must_be_listening(export):
    with socket.socket(socket.AF_UNIX) as idle:
        for fd in idle.fileno(), 99:
            assert f"--fd={fd}: it is not a listening unix socket" in \
                failure(f"--fd={fd}", "--shared-dir", export, pass_fds=[idle.fileno()])


def test_only_the_owner_and_the_chosen_group_may_connect(scratch, export):
    with Virtiofsd(scratch, export, umask=0) as daemon:
        assert stat.filemode(daemon.socket.stat().st_mode) == "srw-------"
    group = NOBODY if os.geteuid() == 0 else os.getegid()
    with Virtiofsd(scratch, export, ["--socket-group", group], umask=0o077) as daemon:
        assert stat.filemode(daemon.socket.stat().st_mode) == "srw-rw----"
        assert daemon.socket.stat().st_gid == group
        assert sorted(os.listdir(daemon.home)) == ["log", "socket"]


def test_a_stale_socket_is_replaced(scratch, export):
    daemon = Virtiofsd(scratch, export)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(daemon.socket))
    with daemon:
        check_serves(daemon.socket).close()


def test_a_live_socket_is_refused_and_keeps_its_one_connection(scratch, export):
    with Virtiofsd(scratch, export) as daemon:
        assert "another program listens there" in \
            failure("--socket-path", daemon.socket, "--shared-dir", export)
        check_serves(daemon.socket).close()


def test_a_socket_that_has_become_anothers_is_not_removed(scratch, export):
    with Virtiofsd(scratch, export) as daemon:
        daemon.socket.unlink()
        daemon.socket.write_text("another's")
    assert daemon.socket.read_text() == "another's"


@pytest.mark.parametrize("path, cause", [
    ("file", "it is not a socket, so it is left alone"),
    ("missing/socket", "No such file or directory; choose a --socket-path in a directory that"),
    ("s" * 108, "at most 107 bytes"),
])
def test_a_bad_socket_path(path, cause, scratch):
    (scratch / "file").write_text("kept")
    assert cause in failure("--socket-path", path, "--shared-dir=.", cwd=scratch)
    assert os.listdir(scratch) == ["file"] and (scratch / "file").read_text() == "kept"


def test_the_longest_socket_path(scratch, export):
    path = scratch / ("d" * (107 - len(f"{scratch}//s"))) / "s"
    path.parent.mkdir()
    daemon = Virtiofsd(scratch, export, socket=path)
    with daemon:
        check_serves(path).close()


def test_it_starts_with_standard_descriptors_closed(scratch, export, cleanup):
    daemon = Virtiofsd(scratch, export, prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    cleanup.push(daemon)
    daemon.launch(daemon.command, daemon.socket.exists)
    with check_serves(daemon.socket):
        assert os.readlink(f"/proc/{daemon.pid}/fd/2") == "/dev/null"


def test_an_ordinary_user_needs_no_privilege(root, scratch, export):
    """The programs are copied, since that user may have no way to the build."""
    for name in "ninepind", "ninepin-virtiofsd":
        shutil.copy(program(name), scratch)
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    daemon = Virtiofsd(scratch, export, ["--map-owners"], prefix=user)
    daemon.command[len(user)] = scratch / "ninepin-virtiofsd"
    with daemon, check_serves(daemon.socket):
        assert daemon.socket.stat().st_uid == NOBODY
        assert os.stat(f"/proc/{daemon.server_pid}").st_uid == NOBODY
    assert not daemon.socket.exists()
    (scratch / "closed").mkdir(0o700)
    assert "cannot share closed: Permission denied; run the daemon as a user who may" in \
        run(*user, scratch / "ninepin-virtiofsd", "--socket-path", daemon.socket,
            "--shared-dir=closed", cwd=scratch, status=1).stderr


def shell_words(line):
    return run("sh", "-c", f"printf '%s\\n' {line}").stdout.splitlines()


def qemu_properties(word):
    items = re.findall(r"(?:[^,]|,,)+", word)
    return dict(item.replace(",,", ",").split("=", 1) for item in items[1:])


@pytest.mark.parametrize("text", ["plain", "-a,b 'c' \"d\" <&> $(x) `y` é\\"])
def test_the_printed_lines_carry_the_path_and_tag_as_they_are(text, scratch, export):
    daemon = Virtiofsd(scratch, export, [f"--tag={text}"], socket=pathlib.Path(text), cwd=scratch)
    with daemon:
        lines = dict(re.findall(r"^ninepin-virtiofsd:   ([\w ]+): +(.*)", daemon.log(), re.M))
    words = shell_words(lines["QEMU"])
    qemu = dict(zip(words[::2], words[1::2]))
    assert qemu_properties(qemu["-chardev"])["path"] == str(scratch / text)
    assert qemu_properties(qemu["-device"])["tag"] == text
    assert ElementTree.fromstring(lines["libvirt"]).find("access").get("mode") == "shared"
    filesystem = ElementTree.fromstring(lines["its devices"])
    assert filesystem.find("source").get("socket") == str(scratch / text)
    assert filesystem.find("target").get("dir") == text
    assert shell_words(lines["in a guest"]) == \
        ["mount", "-t", "virtiofs", *["--"] * text.startswith("-"), text, "/mnt"]
