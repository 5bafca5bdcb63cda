"""The commands in the systemd units, run as systemd would run them."""
import os
import re
import shlex
import socket

import pytest

from machine import Machine
from processes import BUILD, SOURCE, program, tool

pytestmark = pytest.mark.unsanitized


def settings(unit, key):
    text = (SOURCE / "common/packaging" / unit).read_text()
    return re.findall(f"^{key}=(.*)", text.replace("@bindir@", shlex.quote(str(BUILD))), re.M)


def test_activation_readiness_and_reload(root, scratch, export, cleanup):
    machine = cleanup.enter_context(Machine(scratch))
    machine.copy_on_write("/etc")
    [address] = settings("ninepind.socket", "ListenStream")
    [start] = settings("ninepind.service.in", "ExecStart")
    reload = "\n".join(["MAINPID=$(<pid)", *settings("ninepind.service.in", "ExecReload")])
    put = shlex.join([program("ninepin"), "put", address, "pid"])
    notices = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    notices.bind(str(scratch / "notify"))
    notices.settimeout(60)

    def configure(rule):
        machine.run('mkdir -p /etc/ninepin; echo "$1" >/etc/ninepin/ninepind.conf',
                    f"[export share]\npath = {export}\nno-root-squash = yes\n{rule}")

    configure("read-only = no")
    machine.run(f"""
        "$1" --listen {address} --setenv NOTIFY_SOCKET="$2" {start} 2>log &
        echo $! >pid
        until grep -q Listening log; do kill -0 $!; sleep 0.02; done
        {put}""", tool("systemd-socket-activate"), scratch / "notify")
    assert b"READY=1" in notices.recv(4096)
    assert (export / "pid").exists()

    configure("read-onyl = yes")
    assert "has not reloaded" in machine.run(reload, status=1)
    assert "read-onyl" in (machine.home / "log").read_text()
    configure("read-only = yes")
    machine.run(reload)
    assert "Read-only file system" in machine.run(put, status=1)


# It stands in for a systemd in whose shutdown one unit takes five looks to stop, and writes last.
SYSTEMCTL = """#!/bin/sh
[ $1 = list-jobs ] || exec cat state
echo '7 ninepind.service stop running'
echo '8 network.target stop waiting'
echo >>looks
[ $(wc -l <looks) -gt 5 ] || echo '9 writer.service stop running'
[ $(wc -l <looks) != 5 ] || echo last >'a mount/f'
"""


@pytest.mark.parametrize("state, mounts, files", [("running", 1, []), ("stopping", 0, ["f"])])
def test_only_at_shutdown_mounts_go_after_other_units(state, mounts, files, root, scratch, export,
                                                      cleanup):
    machine = cleanup.enter_context(Machine(scratch))
    (machine.home / "state").write_text(state)
    (machine.home / "systemctl").write_text(SYSTEMCTL)
    (machine.home / "systemctl").chmod(0o755)
    machine.serve(program("ninepind"), export)
    left = machine.run("""
        # The script is to see no copy of a mount that is not this test's.
        findmnt -rno TARGET -t 9p,fuse.ninepin-mount | xargs -r umount --lazy || true
        mkdir 'a mount'; "$1" 127.0.0.1:5640 'a mount'
        PATH=$PWD:$PATH "$2"
        findmnt -rno TARGET -t fuse.ninepin-mount || true
        """, program("ninepin-mount"), SOURCE / "common/packaging/await-clients")
    assert (len(left.splitlines()), os.listdir(export)) == (mounts, files)
