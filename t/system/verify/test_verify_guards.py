"""ninepin-verify on block devices, and what it refuses to write over."""
import os
import subprocess

import pytest
from processes import run, tool
from verifier import checked, command, damage, flip, refusal, verify

MIB = 1 << 20


@pytest.fixture
def device(root, scratch, cleanup):
    """A loop device with 4 KiB sectors."""
    (scratch / "image").write_bytes(bytes(4 * MIB))
    path = run(tool("losetup"), "--find", "--show", "--sector-size=4096",
               scratch / "image").stdout.strip()
    cleanup.callback(run, tool("losetup"), "--detach", path)
    return path


def test_a_mounted_device_is_not_written(device, scratch, cleanup):
    (scratch / "mount").mkdir()
    run(tool("mkfs.ext4"), "-q", device)
    run("mount", "-o", "ro", device, scratch / "mount")
    cleanup.callback(run, "umount", scratch / "mount")
    before = (scratch / "image").read_bytes()
    assert "mounted or in other use" in refusal("--rw=write", device, status=3)
    verify("--rw=read", "--verify=none", device)
    assert (scratch / "image").read_bytes() == before


def test_clones_and_stages_share_a_device_and_unlink_leaves_it(device, scratch):
    node = scratch / "node"
    os.mknod(node, 0o60600, os.stat(device).st_rdev)
    (scratch / "jobs").write_text(f"[global]\nfilename={node}\nrw=write\nunlink=1\n"
                                  "[a]\nnumjobs=2\n[b]\nstonewall\n")
    assert checked(verify("--job", scratch / "jobs")) == 8 * MIB and node.exists()


@pytest.mark.parametrize("shape", ["--numjobs=3", "--size=33% --offset=7%"])
def test_short_intervals_on_long_sectors(device, scratch, shape):
    state = ["--state", scratch / "state"]
    job = ["--direct", "--verify_interval=512", *shape.split(), device]
    size = checked(verify(*state, "--bs=64k", *job))
    assert size > MIB
    flip(device, MIB + 600)
    for way in ["--verify_only"], ["--rw=randread"], ["--verify_only", *state]:
        assert set(damage(verify(*way, *job, status=1))) == {(MIB + 512, 512, "corrupt")}


def test_direct_io_of_a_part_of_a_sector_is_explained(device):
    assert "4KiB is 4000" in verify("--direct", "--bs=4KiB", device, status=3)["log"]


def typed(answer, *words):
    """The exit status and what the terminal shows, for a run to which the answer is typed."""
    master, slave = os.openpty()
    with open(master, "r+b", buffering=0) as terminal, open(slave, "r+b", buffering=0) as other:
        terminal.write(answer.encode())
        status = subprocess.run(command(*words), stdin=other, stderr=other,
                                stdout=subprocess.DEVNULL, timeout=60).returncode
        other.write(b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += terminal.read(4096)
    return status, shown.decode()


@pytest.mark.parametrize("answer, status", [("\n", 2), ("no\n", 2), ("\x04", 2), ("y\n", 0),
                                            (" YES\n", 0)])
def test_a_terminal_is_asked_before_foreign_data_is_overwritten(scratch, answer, status):
    path = scratch / "thesis"
    path.write_text("precious")
    result, shown = typed(answer, path)
    assert result == status and f"{path} holds data" in shown and "[y/N]" in shown
    assert (path.read_bytes() == b"precious") == (status == 2)


def test_what_counts_as_foreign(scratch):
    path = scratch / "f"
    for words in "--size=1m", "--verify_pattern=a", "--bs=2300", "", "--offset=2m --size=4k":
        assert typed("n\n", *words.split(), path)[0] == 0
    with open(path, "r+b") as file:
        file.seek(65536)
        file.write(b"superblock".ljust(4096, b"\0"))
    assert typed("n\n", path)[0] == 2
    assert typed("n\n", "--rw=write", path)[0] == 0
    path.write_bytes(bytes(MIB))
    assert typed("n\n", path)[0] == 2
    assert checked(verify(path)) == MIB
