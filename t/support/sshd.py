"""A real sshd on loopback, with its own port, keys and accounts. Needs root."""
import contextlib
import ctypes
import os
import secrets
import shutil
import signal
import socket

import pytest

from machine import OWN_MOUNTS
from processes import BUILD, SANDBOX_FLAGS, Daemon, free_port, program, run, tool
from virtiofsd import family

# The accounts that can log in have these ids, except for root. LOCAL is for the client's side.
UID, GID, OTHER_GROUP, LOCAL = 4301, 4302, 4303, 4200
# The accounts exist only in sshd's mount namespace, where everybody may also use FUSE.
START = """
home=$1 build=$2; shift 2
for file in passwd group shadow; do mount --bind "$home/$file" /etc/$file; done
mount -t tmpfs -o mode=755 none /usr/local/bin
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/build
mount --bind "$build" /run/build
mknod -m 666 /run/fuse c $(stat -c '0x%t 0x%T' /dev/fuse)
mount --bind /run/fuse /dev/fuse
exec "$@"
"""


def hashed(password):
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    return crypt(password.encode(), b"$6$ninepin$").decode()


class Sshd(Daemon):
    """`ssh` is a command that takes every host name to this server, and reads none of the user's
    files. The accounts are "me", the default; "typist", who has `password` and no key; "locked",
    whose shell is nologin; and root. `files` is the home of all of them, and `bin` their PATH."""

    def __init__(self, scratch):
        if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
            pytest.skip("needs root and /dev/fuse")
        super().__init__(scratch)
        self.port = free_port()
        self.password = secrets.token_hex(16)
        self.files, self.bin = self.home / "files", self.home / "bin"
        self.files.mkdir()
        os.chown(self.files, UID, GID)
        self.make_accounts()
        self.make_programs()
        for name in "host_key", "key":
            self.make_key(name)
        shutil.copy(self.home / "key.pub", self.home / "authorized_keys")
        (self.home / "known_hosts").write_text("far " + (self.home / "host_key.pub").read_text())
        self.ssh = self.ssh_to(self.port)

    def make_key(self, name):
        (self.home / name).unlink(missing_ok=True)
        run(tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self.home / name)

    def make_accounts(self):
        accounts = {"root": (0, 0, "/bin/sh"), "me": (UID, GID, "/bin/bash"),
                    "typist": (UID, GID, "/bin/sh"), "locked": (UID, GID, tool("nologin")),
                    "local": (LOCAL, LOCAL, "/bin/sh"), "sshd": (4399, 4399, "/bin/false")}
        (self.home / "passwd").write_text("".join(
            f"{name}:x:{uid}:{gid}::{self.files}:{shell}\n"
            for name, (uid, gid, shell) in accounts.items()))
        (self.home / "group").write_text(f"root:x:0:\nme:x:{GID}:\nteam:x:{OTHER_GROUP}:me\n")
        (self.home / "shadow").write_text("".join(
            f"{name}:{hashed(self.password) if name == 'typist' else '*'}:::::::\n"
            for name in accounts))

    def make_programs(self):
        """Only these are on the PATH, so that a ninepind of this machine's is not."""
        self.bin.mkdir()
        for name in "sh", "id", "uname", "mkdir", "cat", "chmod":
            (self.bin / name).symlink_to(tool(name))
        settings = " ".join(f"{name}='{value}'" for name, value in os.environ.items()
                            if name.endswith("SAN_OPTIONS"))
        server = shutil.copy(program("ninepind"), self.home)
        (self.bin / "ninepind").write_text(
            f'#!/bin/sh\n{settings} exec {server} {" ".join(SANDBOX_FLAGS)} "$@"\n')
        (self.bin / "ninepind").chmod(0o755)

    def ssh_to(self, port, key="key"):
        config = self.home / f"ssh_config-{port}-{key}"
        config.write_text(f"""
            Host ::1
            User root
            Host *
            HostName 127.0.0.1
            Port {port}
            User me
            HostKeyAlias far
            UserKnownHostsFile {self.home}/known_hosts
            GlobalKnownHostsFile none
            IdentityFile {self.home}/{key}
            IdentitiesOnly yes
            IdentityAgent none
            KexAlgorithms curve25519-sha256
            """)
        return f"{tool('ssh')} -F {config}"

    def start(self):
        config = self.home / "sshd_config"
        config.write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.home}/host_key
            AuthorizedKeysFile {self.home}/authorized_keys
            StrictModes no
            PidFile none
            LogLevel VERBOSE
            SetEnv PATH={self.bin}
            DisableForwarding yes
            KbdInteractiveAuthentication no
            PasswordAuthentication no
            Match User typist
            PasswordAuthentication yes
            PubkeyAuthentication no
            """)
        self.launch([*OWN_MOUNTS, "sh", "-ec", START, "sh", self.home, BUILD,
                     tool("sshd"), "-De", "-f", config], lambda: "Server listening" in self.log())

    def connections(self):
        return self.log().count("Connection from")

    def cut(self):
        """Kills every session."""
        for pid in family(self.pid)[1:]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def stop(self):
        if self.process:
            self.cut()
        super().stop()

    def run_as_local_user(self, script):
        """Runs a script as LOCAL, in an empty directory and with the programs on the PATH."""
        directory = self.home / "local"
        directory.mkdir()
        os.chown(directory, LOCAL, LOCAL)
        os.chown(self.home / "key", LOCAL, LOCAL)
        return run("nsenter", "--target", self.pid, "--mount", "setpriv", f"--reuid={LOCAL}",
                   f"--regid={LOCAL}", "--clear-groups", "env", "-C", directory,
                   f"HOME={directory}", f"PATH=/run/build:{os.environ['PATH']}",
                   "bash", "-euo", "pipefail", "-c", script).stdout


@contextlib.contextmanager
def closed_port():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
