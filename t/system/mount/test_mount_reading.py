"""Every way of reading a file finds what was last closed, or written through a mapping."""
import fcntl
import mmap
import os
import subprocess

import pytest

from links import SlowLink
from mounted import noise, opened, python
from processes import hand_over, run

MOST = 1 << 22


def drain(move, top):
    """What calls of move(target) put into a file beside the mount point."""
    with opened(top.parent / "copy", os.O_RDWR | os.O_CREAT | os.O_TRUNC) as target:
        while move(target):
            pass
        return os.pread(target, MOST, 0)


def by_splice(fd, top):
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as pipe, open(writer, "wb"):
        return b"".join(iter(lambda: pipe.read(os.splice(fd, writer, 32768)), b""))


def by_copy_file_range(fd, top):
    with opened(top / "copy", os.O_RDWR | os.O_CREAT | os.O_TRUNC) as target:
        while os.copy_file_range(fd, target, MOST):
            pass
    return (top / "copy").read_bytes()


def by_mapping(fd, top):
    """In another process: a page fault here can hold locks that the link's threads need."""
    script = ("import mmap, sys\n"
              "sys.stdout.buffer.write(mmap.mmap(0, 0, mmap.MAP_PRIVATE, mmap.PROT_READ))")
    return subprocess.check_output(python(script), stdin=fd)


WAYS = {
    "read": lambda fd, top: os.read(fd, MOST),
    "sendfile": lambda fd, top: drain(lambda target: os.sendfile(target, fd, None, MOST), top),
    "splice": by_splice,
    "copy_file_range": by_copy_file_range,
    "mmap": by_mapping,
}
SIZES = 1000, 300_000, 100, 5000, 4096, 4096, 200_000, 200_001, 150_000, 1


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("option", ["cache=auto", "cache=none", "nodialect"])
@pytest.mark.parametrize("delay", [0, 0.003])
def test_an_open_finds_the_hosts_rewrite(option, delay, way, scratch, serve, export, mount,
                                         cleanup):
    server = serve()
    if delay:
        server = cleanup.enter_context(SlowLink(scratch, server, delay))
    top = mount(server, option).path
    for seed, size in enumerate(SIZES * 2):
        (export / "file").write_bytes(noise(size, seed))
        with opened(top / "file", os.O_RDONLY) as fd:
            found = WAYS[way](fd, top)
        assert (len(found), found == noise(size, seed)) == (size, True)
        if seed >= len(SIZES):
            (top / "file").read_bytes()  # so that there are old pages, whatever the way


@pytest.mark.parametrize("way", WAYS)
def test_so_does_a_lock(way, scratch, serve, export, mount, cleanup):
    (export / "file").touch()
    top = mount(cleanup.enter_context(SlowLink(scratch, serve(), 0.003))).path
    with opened(top / "file", os.O_RDONLY) as fd:
        for seed, size in enumerate(SIZES * 2):
            (export / "file").write_bytes(noise(size, seed))
            fcntl.flock(fd, fcntl.LOCK_SH)
            os.lseek(fd, 0, os.SEEK_SET)
            found = WAYS[way](fd, top)
            assert (len(found), found == noise(size, seed)) == (size, True)
            fcntl.flock(fd, fcntl.LOCK_UN)


def test_dirty_mapped_pages_are_no_hole(serve, export, mount, scratch):
    run("truncate", "-s", "4m", export / "file")
    hand_over(export)
    top = mount(serve()).path
    with opened(top / "file") as fd, mmap.mmap(fd, 0) as pages:
        pages[1 << 20:(1 << 20) + 5] = b"first"
        assert os.lseek(fd, 0, os.SEEK_DATA) == 1 << 20
        pages[2 << 20:(2 << 20) + 5] = b"later"
        assert os.lseek(fd, 2 << 20, os.SEEK_HOLE) > 2 << 20
        for number, copy in enumerate([scratch / "copy", top / "copy"]):
            pages[(3 << 20) + 65536 * number] = 1
            run("cp", top / "file", copy)
            assert copy.read_bytes() == pages[:]
