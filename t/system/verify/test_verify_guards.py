"""ninepin-verify on block devices, and what it refuses to write over."""
import os
import pathlib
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


def test_a_rank_writes_over_a_disk_only_when_told_to(device):
    launched = {"env": {**os.environ, "PMI_RANK": "1", "PMI_SIZE": "2"}}
    flip(device, 0)
    before = pathlib.Path(device).read_bytes()
    assert "give --rw=write" in run(*command(device), status=2, **launched).stderr
    assert pathlib.Path(device).read_bytes() == before
    for told in ["--rw=write"], []:
        assert checked(verify(*told, device, **launched)) == 4 * MIB
    assert "one name for all ranks" in refusal("--verify_only", "--rank_shift=1", device,
                                               **launched)


@pytest.mark.parametrize("job", ["/dev/sdq", "--rank=1 /dev/sdq", "--rw=read /dev/sdq",
                                 "--fio --name=a --filename=/dev/mapper/q"])
def test_a_missing_device_does_not_become_a_file(root, job):
    """In a /dev of its own, in which /dev/shm is a file system like any other."""
    script = """mount -t tmpfs none /dev && mkdir /dev/mapper /dev/shm &&
        mount -t tmpfs none /dev/shm && "$1" --size=4k /dev/shm/f >&2 || exit
        "$@"; echo $?; find /dev -type f"""
    result = run("unshare", "--mount", "sh", "-c", script, "sh",
                 *command("--size=4k", *job.split()))
    assert result.stdout == "3\n/dev/shm/f\n" and "among the devices" in result.stderr


@pytest.mark.parametrize("flag", ["--output", "--plot"])
def test_output_replaces_no_input(scratch, flag):
    (scratch / "job").write_text("[a]\nrw=write\nsize=8k\nfilename=data\n")
    verify("--job=job", "--state=state", cwd=scratch)
    verify("--workload=files", "--directory=.", "--nrfiles=1", "--state=tree", cwd=scratch)
    for name, kind in ("job", "job"), ("data", "data"), ("state", "state"), ("tree", "state"):
        before = (scratch / name).read_bytes()
        assert f"is a {kind} file" in refusal("--job=job", flag, name, cwd=scratch)
        assert (scratch / name).read_bytes() == before
    for form in "normal", "json", "normal":
        run(*command("--job=job", f"--output-format={form}", flag, "out"), cwd=scratch)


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


def test_the_question_comes_before_a_file_is_extended(scratch):
    path = scratch / "thesis"
    path.write_text("precious")
    assert typed("n\n", "--overwrite", "--size=64k", path)[0] == 2
    assert path.read_bytes() == b"precious"
    status, shown = typed("y\n", "--overwrite", "--size=64k", path)
    assert (status, shown.count("[y/N]"), path.stat().st_size) == (0, 1, 65536)
    status, shown = typed("n\n", "--overwrite", "--size=64k", scratch / "new")
    assert (status, shown.count("[y/N]")) == (0, 0)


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
