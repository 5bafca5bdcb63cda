"""The loss of a server reaches syslog, from a mount that has left its terminal."""
import os
import re
import socket
import subprocess
import syslog

from processes import program

# In namespaces of its own, with `dev` as /dev. The mount lasts until standard input ends.
SCRIPT = """
dev=$1 mount=$2 address=$3 path=$4
for name in null fuse; do touch "$dev/$name"; mount --bind "/dev/$name" "$dev/$name"; done
mount --rbind "$dev" /dev
"$mount" "$address" "$path"
echo mounted
cat
"""


def test_a_mount_in_the_background_logs_to_syslog(root, serve, scratch, cleanup):
    for name in "dev", "mnt":
        (scratch / name).mkdir()
    log = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    log.bind(str(scratch / "dev/log"))
    log.settimeout(60)
    server = serve()
    shell = cleanup.enter_context(subprocess.Popen(
        ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", SCRIPT, "sh",
         scratch / "dev", program("ninepin-mount"), server.address, scratch / "mnt"],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    cleanup.callback(shell.kill)
    assert shell.stdout.readline() == "mounted\n"
    server.kill()
    priority = syslog.LOG_DAEMON | syslog.LOG_WARNING
    assert re.match(rf"<{priority}>.* ninepin-mount\[\d+\]: lost {re.escape(server.address)}: ",
                    os.fsdecode(log.recv(4096)))
