"""Two servers, each on a machine of its own, export one GlusterFS volume."""
import contextlib
import fcntl
import os
import pathlib
import re
import shutil
import struct
import tempfile
import types

import pytest

from machine import Machine
from processes import SOURCE, Mount, program, run, tool, wait_for

pytestmark = pytest.mark.unsanitized
ADDRESSES = ["192.0.2.1", "192.0.2.2"]


def documented(command):
    """The manual's own lines, so that it is they that are tested."""
    text = (SOURCE / "man/ninepin-cluster.7").read_text().replace("\\e\n", "")
    lines = re.findall(f"^{command} .*", text, re.MULTILINE)
    assert lines
    return "\n".join(lines)


def start_volume(machines):
    run("ip", "link", "add", "cable", "netns", machines[0].init.pid, "type", "veth",
        "peer", "name", "cable", "netns", machines[1].init.pid)
    for machine, address in zip(machines, ADDRESSES):
        machine.copy_on_write("/var", "/mnt")
        machine.run("""
            ip address add "$1/24" dev cable
            ip link set cable up
            mkdir -p /var/lib/glusterd /var/log/glusterfs /mnt/shared brick
            mount -t tmpfs state /var/lib/glusterd
            mount -t tmpfs log /var/log/glusterfs
            glusterd""", address)
    first = machines[0]
    wait_for(lambda: "success" in first.run('gluster peer probe "$1"', ADDRESSES[1], status=None),
             "the probe", 120)
    for machine in machines:
        wait_for(lambda: "Peer in Cluster (Connected)" in machine.run("gluster peer status"),
                 "the peers to agree", 120)
    first.run('gluster --mode=script volume create shared "$@" force',
              *(f"{address}:{machine.home}/brick" for machine, address in zip(machines, ADDRESSES)))
    first.run(documented("gluster volume set") + "\ngluster volume start shared")
    for machine, address in zip(machines, ADDRESSES):
        machine.run(documented("glusterfs").replace("localhost", address))
    for machine in machines:
        # A brick that a client has not reached yet would hide its share of the files.
        wait_for(lambda: machine.run(
            "grep -h ^connected /mnt/shared/.meta/graphs/active/shared-client-*/private",
            status=None) == 2 * "connected = 1\n", "both bricks", 120)


@pytest.fixture(scope="module")
def mounts():
    """Two mount points of the volume, one through each server."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    tool("glusterd")
    with contextlib.ExitStack() as stack:
        scratch = pathlib.Path(tempfile.mkdtemp(prefix="ninepin-"))
        stack.callback(shutil.rmtree, scratch)
        machines = [stack.enter_context(Machine(scratch, name)) for name in ("one", "two")]
        start_volume(machines)
        paths = []
        for machine in machines:
            server = types.SimpleNamespace(address=machine.home / "socket", aname="")
            machine.serve(program("ninepind"), "--no-root-squash", "--listen", server.address,
                          "/mnt/shared")
            paths.append(stack.enter_context(Mount(scratch, server)).path)
        yield paths


def test_data_written_through_one_server_verifies_through_the_other(mounts):
    for name, (writer, reader) in {"there": mounts, "back": mounts[::-1]}.items():
        job = [program("ninepin-verify"), "--rw", "randwrite", "--bs", "64k", "--size", "8m"]
        run(*job, writer / name)
        run(*job, "--verify_only", reader / name)
        assert (reader / name).stat().st_size == 8 << 20


def test_an_open_sees_what_was_closed_elsewhere(mounts):
    for turn in range(60):
        writer, reader = mounts if turn % 4 < 2 else mounts[::-1]
        text = f"{turn:02}" * (1 + turn // 3 % 5 * 1000)  # often of the same size as before
        if turn % 5 == 4:
            (writer / "new").write_text(text)
            (writer / "new").rename(writer / "file")
        else:
            (writer / "file").write_text(text)
        assert (reader / "file").read_text() == text


def try_range(file, kind, start):
    """An open file description lock, so that the two files of this one process are two owners."""
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def try_flock(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def test_locks_hold_across_servers(mounts):
    with open(mounts[0] / "lock", "w+") as first, open(mounts[1] / "lock", "r+") as second:
        assert try_range(first, fcntl.F_WRLCK, 0)
        assert [try_range(second, fcntl.F_RDLCK, start) for start in (0, 1)] == [False, True]
        assert try_range(first, fcntl.F_UNLCK, 0) and try_range(second, fcntl.F_WRLCK, 0)
    with open(mounts[0] / "flock", "w") as first, open(mounts[1] / "flock") as second:
        assert [try_flock(first), try_flock(second)] == [True, False]
        first.close()
        wait_for(lambda: try_flock(second), "the lock to go with its file")
