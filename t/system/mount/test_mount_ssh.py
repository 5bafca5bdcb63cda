"""[USER@]HOST:[DIR] in every client, against a real sshd."""
import errno
import os
import pty
import re
import select
import shutil
import signal
import struct
import time
import types

import pytest

from mounted import fails_with, opened
from processes import Mount, is_mounted, program, run, tool, wait_for
from sshd import GID, LOCAL, OTHER_GROUP, UID, Sshd, closed_port
from virtiofsd import Virtiofsd

GAVE_UP = "not dialling again"
RECIPE = "exec:{ssh} far ninepind --listen stdio ."


@pytest.fixture
def sshd(scratch, cleanup, monkeypatch):
    server = cleanup.enter_context(Sshd(scratch))
    monkeypatch.setenv("NINEPIN_SSH_COMMAND", server.ssh)
    (server.files / "file").write_text("at home")
    os.chown(server.files / "file", UID, GID)
    return server


def at(address):
    return types.SimpleNamespace(address=address, aname="")


def ninepin(*arguments, **options):
    """Without a terminal, on which ssh might ask."""
    return run(program("ninepin"), *arguments, start_new_session=True, **options)


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def await_log(mounted, text, count=1):
    wait_for(lambda: mounted.log().count(text) >= count, f"{text!r} in the log")


def test_a_directorys_name_stays_text(sshd):
    names = ["a b", "it's \"so\"", "-x", "a=b", "$(mkdir bad)`mkdir bad`;$HOME", "two\nlines\n",
             "back\\slash!*", "{ }\n}", "é\udcff"]
    cases = {name: name for name in names} | {"./5640": "5640", "./~": "~", "~/a 'b": "a 'b"}
    for number, (typed, name) in enumerate(cases.items()):
        (sshd.files / name).mkdir()
        (sshd.files / name / "file").write_text(str(number))
        assert ninepin("cat", f"far:{typed}", "file").stdout == str(number), typed
    assert not (sshd.files / "bad").exists()


def test_the_ways_to_name_a_home_and_a_host(sshd):
    for address in "far:", "me@far:~", "root@far:~me/", f"far:{sshd.files}", "[unix]:", "me@fd:":
        result = ninepin("cat", address, "file")
        assert (result.stdout, result.stderr) == ("at home", ""), address
    assert sshd.log().count("Accepted publickey for root") == 1
    ninepin("ls", "[::1]:")  # whose user is root
    assert sshd.log().count("Accepted publickey for root") == 2


@pytest.mark.parametrize("shell", ["bash", "busybox"])
def test_the_remote_sh_may_be_another(sshd, shell):
    (sshd.bin / "sh").unlink()
    (sshd.bin / "sh").symlink_to(tool(shell))
    assert ninepin("cat", "far:~me/.", "file").stdout == "at home"


def test_what_is_wrong_there_is_named(sshd):
    for address, message in [("far:absent", '"absent" is no directory there'),
                             ("far:file", '"file" is no directory there'),
                             ("far:~stranger", '"~stranger" is no directory there'),
                             ("stranger@far:", "authentication was refused"),
                             ("locked@far:", '"This account is currently not available."')]:
        assert message in ninepin("ls", address, status=1).stderr


def test_a_forced_command_is_explained_and_the_advice_works(sshd):
    keys = sshd.home / "authorized_keys"
    keys.write_text(f'command="ninepind --listen stdio ." {keys.read_text()}')
    assert "forced command use exec:ssh HOST" in ninepin("ls", "far:", status=1).stderr
    assert ninepin("cat", f"exec:{sshd.ssh} far", "file").stdout == "at home"


def test_a_login_script_that_prints(sshd):
    (sshd.files / ".bashrc").write_text("printf 'Welcome!\\nNo newline'")
    result = ninepin("cat", "far:", "file")
    assert result.stdout == "at home"
    assert 'login script of far, such as ~/.bashrc, prints "Welcome!"' in result.stderr
    (sshd.files / ".bashrc").write_text("while echo more; do :; done; exit")
    assert re.search('printed "more".*login script', ninepin("ls", "far:", status=1).stderr)


@pytest.mark.unsanitized
def test_the_advice_for_a_missing_server_works(sshd):
    (sshd.bin / "ninepind").unlink()
    message = ninepin("ls", "-p", sshd.port, "far:", status=1).stderr
    assert "ninepind is not installed there" in message and f" -p {sshd.port} " in message
    run("sh", "-c", message.partition("with: ")[2])
    assert ninepin("cat", "far:", "file").stdout == "at home"

    copy = sshd.files / ".local/bin/ninepind"
    lacking = copy.read_bytes().replace(b"libjansson.so", b"libjanssoX.so")
    copy.unlink()  # it may still be running
    copy.write_bytes(lacking)
    copy.chmod(0o755)
    message = ninepin("ls", "far:", status=1).stderr
    assert "libjanssoX.so" in message and "apt install" in message


def test_the_remote_users_files_are_ones_own_and_no_others(sshd, mount):
    owners = {"roots": (0, 0), "anothers": (77, 78)}
    for name, ids in owners.items():
        (sshd.files / name).touch()
        os.chown(sshd.files / name, *ids)
    top = mount(at("far:")).path
    assert [owner(top / name) for name in ("file", *owners)] == [(0, 0), (UID, GID), (77, 78)]
    (top / "new").write_text("new")
    os.chown(top / "new", 0, OTHER_GROUP)
    assert owner(sshd.files / "new") == (UID, OTHER_GROUP)
    os.chown(top / "new", 0, 0)
    assert owner(sshd.files / "new") == (UID, GID)
    with fails_with(errno.EPERM):
        os.chown(top / "new", UID, -1)
    with fails_with(errno.EACCES):
        (top / "roots").write_text("no")
    assert owner(mount(at("far:"), "idmap=none").path / "file") == (UID, GID)


def test_the_ids_in_an_acl_are_mapped_too(sshd, mount):
    def acl(*users, group):
        entries = [(1, 6, -1), *((2, bits, uid) for uid, bits in users), (4, 4, -1), (8, 4, group),
                   (0x10, 6, -1), (0x20, 0, -1)]
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    name, here = "system.posix_acl_access", acl((0, 6), (77, 4), group=0)
    top = mount(at("far:")).path
    os.setxattr(top / "file", name, here)
    assert os.getxattr(sshd.files / "file", name) == acl((77, 4), (UID, 6), group=GID)
    assert os.getxattr(top / "file", name) == here


@pytest.mark.parametrize("cache", ["auto", "fast"])
@pytest.mark.parametrize("user, ids", [("me", (UID, GID)), ("root", (0, 0))])
def test_an_ordinary_user_works_there(sshd, user, ids, cache):
    os.chown(sshd.files, *ids)
    for name, uid, gid, mode in ("twins", LOCAL, LOCAL, 0o644), ("teams", 77, OTHER_GROUP, 0o660):
        (sshd.files / name).touch()
        os.chown(sshd.files / name, uid, gid)
        (sshd.files / name).chmod(mode)
    output = sshd.run_as_local_user(f"""
        mkdir mnt
        ninepin-mount {user}@far: mnt -o cache={cache}
        trap 'cd; fusermount3 -uz mnt' EXIT
        cd mnt
        echo by group >teams
        git init -q repo
        echo text >repo/new
        chown {LOCAL}:{LOCAL} repo/new
        git -C repo add new
        git -C repo -c user.name=A -c user.email=a@example.org commit -qm first
        git -C repo status --short
        cp -a repo copy
        stat -c %u:%g . copy/new twins
        sync .
        cd
        echo text >put
        ninepin put {user}@far: put
        ninepin-verify --server {user}@far: --size 1m --bs 64k verified >/dev/null""")
    assert output.split() == [f"{LOCAL}:{LOCAL}"] * 2 + ["%d:%d" % ids]
    made = [*sshd.files.glob("repo/**/*"), sshd.files / "put", sshd.files / "verified"]
    assert set(map(owner, made)) == {ids}
    assert (sshd.files / "teams").read_text() == "by group\n"


def test_options_reach_ssh(sshd, scratch, mount, cleanup, monkeypatch):
    """By itself, this ssh has the wrong port and no key."""
    helpless = sshd.ssh_to(cleanup.enter_context(closed_port()), key="none")
    key = shutil.copy(sshd.home / "key", scratch / "my key")
    mounted = mount(at("far:"), f"ssh_command={helpless}", f"port={sshd.port}", "reconnect",
                    f"IdentityFile={key}", "idmap=user", "ServerAliveInterval=5", "User=root",
                    "Compression=no", "server_command=ninepind --read-only")
    assert "Accepted publickey for root" in sshd.log()
    with fails_with(errno.EROFS):
        (mounted.path / "new").touch()

    monkeypatch.setenv("NINEPIN_SSH_COMMAND", f"{helpless} -i {sshd.home}/key")
    assert "Connection refused" in ninepin("ls", "far:", status=1).stderr
    assert ninepin("cat", "-p", sshd.port, "far:", "file").stdout == "at home"
    flagged = Mount(scratch, at("far:"))
    flagged.command += ["-C", "-p", sshd.port]
    assert (cleanup.enter_context(flagged).path / "file").read_text() == "at home"


@pytest.mark.parametrize("arguments, status, message", [
    ("far: -o follow_symlinks", 2, "follow_symlinks is sshfs's own: symbolic links show"),
    ("far: -o sftp_server=/x", 2, "server_command="),
    ("far: -o idmap=file", 2, "user or none"),
    ("far: -o ssh_command=", 2, "must be a command"),
    ("far: -o identityfiel=x", 2, "unknown mount option"),
    ("far: -p ssh", 2, "-p takes a port"),
    ("./socket -p 22", 2, "only for an ssh address"),
    ("./socket -o idmap=user", 2, "idmap=user is only for an ssh address"),
    ("far: -o IdentityFiel=x", 1, "Bad configuration option: identityfiel"),
    ("far: -o server_command=absent", 1, "server_command does not run there: absent"),
])
def test_a_wrong_option_is_explained(sshd, export, arguments, status, message):
    address, *options = arguments.split()
    result = run(program("ninepin-mount"), address, export, *options, status=status, cwd=export)
    assert message in result.stderr


def test_from_fstab(sshd, scratch, cleanup):
    """run() returns only once nobody holds the output open, ssh included."""
    (sshd.files / "a b").mkdir()
    (sshd.files / "a b/file").write_text("spaced")
    (scratch / "mnt").mkdir()
    command = f"ssh_command={sshd.ssh}".replace(" ", r"\040")
    (scratch / "fstab").write_text(rf"me@far:a\040b {scratch}/mnt fuse.{program('ninepin-mount')}"
                                   f" _netdev,allow_other,{command},Port={sshd.port} 0 0\n")
    cleanup.callback(run, "umount", "--lazy", scratch / "mnt", status=None)
    run("mount", "--fstab", scratch / "fstab", scratch / "mnt", timeout=60)
    assert (scratch / "mnt/file").read_text() == "spaced"
    sshd.cut()
    assert (scratch / "mnt/file").read_text() == "spaced" and sshd.connections() == 2


@pytest.mark.parametrize("address", ["far:", RECIPE])
def test_it_reconnects_and_stops_at_a_refusal_until_told(sshd, mount, address):
    mounted = mount(at(address.format(ssh=sshd.ssh)))
    with opened(mounted.path / "file") as fd:
        sshd.cut()
        await_log(mounted, "reconnected")
        os.pwrite(fd, b"AT", 0)
    assert (sshd.files / "file").read_text() == "AT home"

    (sshd.home / "authorized_keys").rename(sshd.home / "revoked")
    sshd.cut()
    await_log(mounted, f"authentication was refused; {GAVE_UP}")
    with fails_with(errno.EIO):
        (mounted.path / "new").mkdir()
    time.sleep(1.5)  # longer than the next delay would have been
    assert sshd.connections() == 3

    (sshd.home / "revoked").rename(sshd.home / "authorized_keys")
    os.kill(int(re.search(r"SIGUSR1 to process (\d+)", mounted.log())[1]), signal.SIGUSR1)
    await_log(mounted, "reconnected", 2)
    assert (mounted.path / "file").read_text() == "AT home"


def test_it_stops_at_a_changed_host_key(sshd, mount):
    mounted = mount(at("far:"))
    sshd.stop()
    sshd.make_key("host_key")
    sshd.start()
    await_log(mounted, f"its host key is unknown or has changed; {GAVE_UP}")


def test_redials_back_off(sshd, scratch, mount):
    notes = scratch / "dials"
    mounted = mount(at("far:"), f"ssh_command=date +%s.%N >>{notes}; {sshd.ssh}")
    sshd.stop()
    wait_for(lambda: len(notes.read_text().split()) == 5, "four redials")
    _, *times = map(float, notes.read_text().split())
    for earlier, later, delay in zip(times, times[1:], [0.5, 1, 2]):
        assert later - earlier > 0.9 * delay
    assert mounted.log().count("Connection refused") == 1 and GAVE_UP not in mounted.log()


@pytest.mark.parametrize("address", ["far:", RECIPE])
def test_a_redial_that_hangs_is_ended(sshd, mount, address):
    def clients():
        return run("pgrep", "-f", f"^{sshd.ssh} .*far", status=None).stdout.split()

    mounted = mount(at(address.format(ssh=sshd.ssh)), "reconnect_timeout=2")
    first = clients()
    sshd.process.send_signal(signal.SIGSTOP)  # the kernel still accepts connections
    sshd.cut()
    hung = wait_for(lambda: set(clients()) - set(first), "a redial")
    await_log(mounted, "ssh got no answer in time")
    wait_for(lambda: not hung & set(clients()), "its end")
    sshd.process.send_signal(signal.SIGCONT)
    await_log(mounted, "reconnected")


class Terminal:
    """A program on a controlling terminal of its own."""

    def __init__(self, *command):
        self.output = ""
        self.pid, self.master = pty.fork()
        if self.pid == 0:
            os.execv(command[0], [str(word) for word in command])

    def read(self):
        if select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 4096).decode()
        return self.output

    def expect(self, text, answer=None):
        wait_for(lambda: text in self.read(), f"{text!r} on the terminal")
        if answer:
            os.write(self.master, f"{answer}\n".encode())

    def close(self):
        print(self.output)
        os.kill(self.pid, signal.SIGTERM)
        os.waitpid(self.pid, 0)
        os.close(self.master)


@pytest.mark.parametrize("options", ["rw", "BatchMode=no"])
def test_only_the_first_dial_asks(sshd, scratch, export, cleanup, monkeypatch, options):
    askpass = scratch / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {scratch}/asked\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("DISPLAY", "none")
    (sshd.home / "known_hosts").unlink()
    terminal = Terminal(program("ninepin-mount"), "-f", "typist@far:", export, "-o", options)
    cleanup.callback(terminal.close)
    terminal.expect("continue connecting", "yes")
    terminal.expect("password:", sshd.password)
    wait_for(lambda: is_mounted(export), "the mount")
    assert (export / "file").read_text() == "at home"
    sshd.cut()
    terminal.expect(f"authentication was refused; {GAVE_UP}")
    assert terminal.output.count("password:") == 1 and not (scratch / "asked").exists()


def test_virtiofsd_dials_again_and_stops_at_a_refusal(sshd, scratch, cleanup):
    daemon = cleanup.enter_context(Virtiofsd(scratch, at("far:")))
    sshd.cut()
    await_log(daemon, "reconnected")
    (sshd.home / "authorized_keys").unlink()
    sshd.cut()
    await_log(daemon, f"authentication was refused; {GAVE_UP}")
