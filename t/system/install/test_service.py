"""The commands in the systemd units, run as systemd would run them."""
import re
import shlex
import socket

import pytest

from machine import Machine
from processes import BUILD, SOURCE, program, tool, wait_for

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
    assert "read-onyl" in machine.run(reload, status=1)
    configure("read-only = yes")
    machine.run(reload)
    wait_for(lambda: "Read-only file system" in machine.run(put, status=None), "the new rule")
