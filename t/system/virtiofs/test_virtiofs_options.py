"""The command line of ninepin-virtiofsd: what virtiofsd's callers pass, and what is refused."""
import contextlib
import json
import os
import pathlib
import re
import socket

import pytest

from processes import SANDBOX_FLAGS, program, run
from trouble import await_log
from virtiofsd import Virtiofsd, check_serves

DAEMON = program("ninepin-virtiofsd")
CALLERS = {
    "old libvirt": "--fd={fd} -o source={doubled}",
    "old libvirt, all on": "--fd={fd} -o source={doubled},cache=none,sandbox=chroot,xattr,flock,"
                           "posix_lock --thread-pool-size=16 -d",
    "old libvirt, all off": "--fd={fd} -o source={doubled},cache=always,sandbox=namespace,no_xattr,"
                            "no_flock,no_posix_lock --thread-pool-size=0",
    "libvirt": "--fd={fd} --shared-dir {directory}",
    "libvirt, all": "--fd={fd} --shared-dir {directory} --cache never --sandbox namespace --xattr "
                    "--readonly --thread-pool-size=4 --rlimit-nofile=1000 --log-level debug",
    "libvirt without root": "--fd={fd} --shared-dir {directory} --uid-map=:0:{uid}:1: "
                            "--uid-map=:1:100000:65536: --gid-map=:0:{gid}:1: "
                            "--gid-map=:1:100000:65536:",
    "Kata": "--syslog --cache=auto --shared-dir={directory} --fd={fd} --inode-file-handles=prefer "
            "--thread-pool-size=1 --announce-submounts",
    "old Kata": "--syslog -o cache=auto -o no_posix_lock -o source={doubled} --fd={fd} -f "
                "--thread-pool-size=1 -o announce_submounts",
    "Lima": "--socket-path {socket} --shared-dir {directory}",
    "podman": "--sandbox none --socket-path {socket} --shared-dir . --seccomp=none",
}
# Keeps the tests' lines out of the host's syslog, with an empty /dev.
WITHOUT_SYSLOG = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs dev /dev && exec "$@"', "sh"]


@pytest.mark.parametrize("caller", CALLERS)
def test_a_caller_of_virtiofsd_is_served(caller, scratch, request):
    line = CALLERS[caller]
    directory = scratch / "a=b, c,"
    directory.mkdir()
    prefix = []
    if "--syslog" in line:
        request.getfixturevalue("root")
        prefix = WITHOUT_SYSLOG
    daemon = Virtiofsd(scratch, directory)
    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as stack:
        if "{fd}" in line:
            listener.bind(str(daemon.socket))
            listener.listen()
        words = [word.format(fd=listener.fileno(), socket=daemon.socket, directory=directory,
                             uid=os.geteuid(), gid=os.getegid(),
                             doubled=str(directory).replace(",", ",,")) for word in line.split()]
        stack.push(daemon)
        daemon.launch([*prefix, DAEMON, *words, *SANDBOX_FLAGS], daemon.socket.exists,
                      pass_fds=[listener.fileno()], cwd=directory if " . " in line else "/")
        listener.close()
        with check_serves(daemon.socket):
            assert daemon.server_directory() == directory
        assert daemon.process.wait(60) == 0
        assert daemon.socket.exists() == ("{fd}" in line)
        assert ("mount -t virtiofs" in daemon.log()) == ("{socket}" in line)


def test_capabilities():
    assert json.loads(run(DAEMON, "--print-capabilities").stdout) == \
        {"type": "fs", "features": ["separate-options"]}


def refusal(*words, **options):
    result = run(DAEMON, *words, status=2, timeout=60, **options)
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line.removeprefix("ninepin-virtiofsd: ")


@pytest.mark.parametrize("words, message", [
    ("--uid-map=0:1000:1", "--uid-map=0:1000:1: expected :GUEST:HOST:COUNT:"),
    ("--gid-map :0:1000:1/", "--gid-map=:0:1000:1/: expected :GUEST:HOST:COUNT:"),
    ("--uid-map=:0:9:5: --map-uid 4:1", "--map-uid=4:1: an earlier range has one of these ids"),
    ("--translate-uid map:0:1000", "--translate-uid=map:0:1000: expected TYPE:FROM:TO:COUNT"),
    ("--translate-gid map:0:9:1 --gid-map=:1:1:1:", "--gid-map=:1:1:1:: a translation keeps"),
    ("--migration-mode find-paths", "--migration-mode is not supported: the device's state"),
    ("--writeback", "--writeback is not supported: the guest's writeback cache"),
    ("-o xattr,writeback", "-o writeback is not supported: "),
    ("-o dax", "-o dax is not supported: the device has no DAX window"),
    ("-o modcaps=+sys_admin", "-o modcaps is not supported: "),
    ("--security-label", "--security-label is not supported: "),
    ("--cache metadata", "--cache=metadata: expected fast, auto, never or always"),
    ("--inode-file-handles=mandatory", "--inode-file-handles=mandatory: the server keeps"),
    ("--seccomp log", "--seccomp=log: a forbidden system call always fails"),
    ("--sandbox jail", "--sandbox=jail: expected namespace, chroot or none"),
    ("--log-level off", "--log-level=off: expected error, "),
    ("--thread-pool-size many", "--thread-pool-size=many: expected a whole number"),
    ("--max-inodes 0", "--max-inodes=0: expected a whole number from 1"),
    ("--max-open-files -1", "--max-open-files=-1: expected a whole number from 1"),
    ("--busy-poll 10001", "--busy-poll=10001: expected whole microseconds"),
    ("--reconnect-timeout 1m", "--reconnect-timeout=1m: expected a whole number of seconds"),
    ("--socket-group no-such-group", "--socket-group=no-such-group: there is no such group"),
    ("--tag=", "--tag=: a tag has 1 to 36 bytes"),
    ("--tag " + "é" * 19, f"--tag={'é' * 19}: a tag has 1 to 36 bytes"),
    ("--tag", "option --tag needs a value"),
    ("-o cache", "option -o cache needs a value"),
    ("-o xattr=no", "option -o xattr takes no value"),
    ("-o colour", "unknown option -o colour"),
    ("--colour", "unknown option --colour"),
    ("more", "unexpected operand more"),
    ("--shared-dir /", "--shared-dir=/: it was given before"),
    ("--fd 3", "give --socket-path or --fd, not both"),
    ("--server ./server", "give --shared-dir or --server, not both"),
    ("--aname home", "--aname needs --server"),
    ("--posix-acl -o no_xattr", "--posix-acl needs extended attributes"),
])
def test_an_option_is_refused_by_name(words, message, scratch):
    assert refusal("--socket-path=socket", "--shared-dir=.", *words.split(),
                   cwd=scratch).startswith(message)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("words, message", [
    ("", "name the socket to make"),
    ("--socket-path= --shared-dir .", "--socket-path=: the value is empty"),
    ("--socket-path socket", "say what to serve"),
    ("--socket-path socket --server host", "--server=host: expected HOST:PORT"),
    ("--socket-path socket --server ./server --map-owners", "--map-owners needs --shared-dir"),
    ("--socket-path socket --server ./server --map", "--map-owners needs --shared-dir"),
    ("--socket-path socket --server ./server --map-", "--map-owners needs --shared-dir"),
    ("--socket-path socket --server ./server --map-uid 1:2", "id maps need --shared-dir"),
    ("--fd 3 --shared-dir . --socket-group 0", "--socket-group needs --socket-path"),
])
def test_an_incomplete_line_is_refused(words, message, scratch):
    assert refusal(*words.split(), cwd=scratch).startswith(message)


def test_options_reach_the_private_server(scratch, export):
    with Virtiofsd(scratch, export) as daemon:
        assert "--busy-poll=0" in daemon.server_arguments()
        assert not {"--read-only", "--map-owners"} & set(daemon.server_arguments())
    flags = ["--readonly", "--map-owners", "--busy-poll=50", "--rlimit-nofile=999"]
    with Virtiofsd(scratch, export, flags) as daemon:
        assert {"--read-only", "--map-owners", "--busy-poll=50"} < set(daemon.server_arguments())
        limits = pathlib.Path(f"/proc/{daemon.server_pid}/limits").read_text()
        assert re.search(r"open files +999 +999 ", limits)


def test_id_maps_reach_the_private_server(root, scratch, export):
    flags = ["--uid-map=/0/1000/1/", "--map-uid=1:5:2", "--translate-gid=host:7:8:1"]
    with Virtiofsd(scratch, export, flags) as daemon:
        assert {"--map-uid=0:1000:1", "--map-uid=1:5:2", "--translate-gid=host:7:8:1"} < \
            set(daemon.server_arguments())


@pytest.mark.parametrize("flags, traces", [
    ([], False), (["--log-level=info"], False), (["--trace"], True), (["-d"], True),
    (["-o", "log_level=debug"], True)])
def test_debugging_traces_messages(flags, traces, scratch, export):
    with Virtiofsd(scratch, export, flags) as daemon:
        assert ("Tattach" in daemon.log()) == traces


def test_a_higher_log_level_keeps_only_warnings(scratch, serve, cleanup):
    server = serve()
    daemon = Virtiofsd(scratch, server, ["--log-level=warn"])
    cleanup.push(daemon)
    daemon.launch(daemon.command, daemon.socket.exists)
    with check_serves(daemon.socket):
        assert daemon.log() == ""
        server.kill()
        await_log(daemon, f"lost {server.address}")
