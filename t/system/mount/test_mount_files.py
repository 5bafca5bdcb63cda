"""Programs and system calls on a mount behave as on a local disk."""
import ctypes
import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import stat
import struct

import pytest

import processes
from mounted import (EXCHANGE, KEEP_SIZE, LIBC, NOREPLACE, PUNCH_HOLE, background, can_lock,
                     checked, fails_with, fallocate, noise, opened, python, rename_with, snapshot,
                     wait_until_blocked)
from processes import hand_over, run, tool, wait_for

HEADERS = "/usr/include/linux/netfilter"
MODES = ["cache=auto", "cache=none", "nodialect"]


@pytest.fixture(params=MODES)
def top(request, serve, mount):
    return mount(serve(), request.param).path


@pytest.fixture
def dialect(serve, mount):
    return mount(serve()).path


@pytest.mark.parametrize("payload", ["auto", "inline", "separate"])
@pytest.mark.parametrize("peer", ["ninepind", "diod"])
def test_cp_and_tar(request, peer, payload, serve, export, mount, scratch):
    server = serve("--payload", payload, listen="tcp") if peer == "ninepind" else \
        request.getfixturevalue("diod")
    top = mount(server, f"payload={payload}").path
    run("cp", "-a", HEADERS, scratch / "headers")
    hand_over(scratch / "headers")  # cp and tar keep owners
    run("cp", "-a", scratch / "headers", top / "copy")
    (top / "copy/large").write_bytes(noise(5_000_000))
    assert snapshot(export / "copy") == {**snapshot(HEADERS), "large": snapshot(top)["copy/large"]}
    assert (top / "copy/large").read_bytes() == noise(5_000_000)
    run("tar", "-cf", scratch / "archive", "-C", top, "copy")
    run("rm", "-r", top / "copy")
    assert not os.listdir(export)
    run("tar", "-xf", scratch / "archive", "-C", top)
    run("tar", "-df", scratch / "archive", "-C", export)


@pytest.mark.parametrize("peer", ["ninepind", "diod"])
def test_git_and_make(request, peer, serve, mount, scratch, monkeypatch):
    # Git distrusts a repository of another user, and a squashed root's files are nobody's.
    (scratch / "gitconfig").write_text("[safe]\ndirectory = *\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(scratch / "gitconfig"))
    top = mount(serve() if peer == "ninepind" else request.getfixturevalue("diod")).path
    git = [tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.org"]
    (top / "origin").mkdir()
    (top / "origin/Makefile").write_text("answer: answer.o\n")
    (top / "origin/answer.c").write_text("int main(void) { return 42; }\n")
    for command in ["init"], ["add", "."], ["commit", "-m", "Start"], ["gc"]:
        run(*git, "-C", top / "origin", *command)
    run(*git, "clone", top / "origin", top / "clone")
    run(*git, "-C", top / "clone", "fsck", "--full")
    run(tool("make"), "-C", top / "clone")
    run(top / "clone/answer", status=42)
    run("make", "-q", "-C", top / "clone")


@pytest.mark.parametrize("msize", ["8k", "64k", "1m"])
def test_sizes_around_msize(msize, serve, export, mount):
    top = mount(serve(), f"msize={msize}").path
    for size in 0, 1, 4096, 8168, 8192, 8193, 65512, 131072, 131073, 1048552, 1048577, 3 << 20:
        (top / f"in-{size}").write_bytes(noise(size, size))
        (export / f"out-{size}").write_bytes(noise(size, size))
        assert (export / f"in-{size}").read_bytes() == noise(size, size)
        assert (top / f"out-{size}").read_bytes() == noise(size, size)
    (top / "link").symlink_to("x" * 4000)
    assert os.readlink(top / "link") == "x" * 4000


def test_an_open_file_outlives_its_name(top, export):
    with opened(top / "file") as fd:
        os.write(fd, b"abc")
        (top / "file").rename(top / "moved")
        (export / "moved").unlink()
        (export / "moved").write_text("another")
        os.ftruncate(fd, 99)
        wait_for(lambda: (top / "moved").stat().st_size == 7, "the new file")
        os.fchmod(fd, 0o600)
        status = os.fstat(fd)
        assert (status.st_size, status.st_nlink, status.st_mode) == (99, 0, 0o100600)
        with open(f"/proc/self/fd/{fd}", "rb") as again:
            assert again.read() == b"abc" + bytes(96)


def test_a_renamed_directory_keeps_its_inhabitants(top):
    script = "mkdir -p a/b; echo old >a/b/f; cd a/b; mv $1/a $1/c; echo new >g; cat f; /bin/pwd; ls"
    assert run("sh", "-ec", script, "-", top, cwd=top).stdout == f"old\n{top}/c/b\nf\ng\n"


@pytest.mark.parametrize("option", MODES)
def test_special_files_links_times_and_odd_names(root, option, serve, export, mount):
    top = mount(serve(squash_root=False), option).path
    os.mkfifo(top / "fifo")
    os.mknod(top / "device", stat.S_IFCHR | 0o600, os.makedev(300, 70000))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(top / "socket"))
    odd = os.fsdecode(b"\xff\n" + b"x" * 253)
    (top / odd).touch()
    os.link(top / odd, top / "twin")
    os.utime(top / "twin", ns=(1, -123456789))
    os.chown(top / "twin", 999, 998)
    for side in top, export:
        assert (side / "fifo").is_fifo() and (side / "socket").is_socket()
        assert (side / "device").stat().st_rdev == os.makedev(300, 70000)
        status = (side / odd).stat()
        assert (status.st_nlink, status.st_mtime_ns, status.st_gid) == (2, -123456789, 998)
    assert os.path.samefile(top / odd, top / "twin")
    with fails_with(errno.ENAMETOOLONG):
        (top / (odd + "x")).touch()
    assert os.statvfs(top).f_blocks == os.statvfs(export).f_blocks


def test_a_large_directory_that_changes_while_it_is_read(top, export):
    names = {f"a-rather-long-file-name-{number:05}" for number in range(1500)}
    for name in names:
        (export / name).touch()
    assert sorted(os.listdir(top)) == sorted(names)
    seen, removed = [], set()
    for entry in os.scandir(top):
        seen.append(entry.name)
        if len(seen) % 100 == 0 and (later := names - set(seen) - removed):
            removed.add(min(later))
            (top / min(later)).unlink()
    assert len(seen) == len(set(seen)) and set(seen) >= names - removed
    assert not any((top / name).exists() for name in removed)


def test_many_open_files(dialect):
    count = min(900, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 100)
    fds = [os.open(dialect / str(number), os.O_RDWR | os.O_CREAT) for number in range(count)]
    try:
        assert len({os.fstat(fd).st_ino for fd in fds}) == count
    finally:
        for fd in fds:
            os.close(fd)


def test_appends_and_far_offsets(top, export):
    with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"a")
        os.fsync(fd)
        with open(export / "log", "ab") as host:
            host.write(b"b")
        os.write(fd, b"c")
    assert (top / "log").read_bytes() == b"abc"
    with opened(top / "sparse") as fd:
        os.pwrite(fd, b"far", 5 << 30)
        assert os.fstat(fd).st_size == (5 << 30) + 3 and os.pread(fd, 9, 5 << 30) == b"far"


def test_overlapping_writes_keep_their_order_and_precede_the_time(top, export):
    with opened(top / "file", os.O_WRONLY | os.O_CREAT) as fd:
        for size in range(200, 0, -1):
            os.pwrite(fd, bytes([size]) * size * 1000, 0)
        os.utime(fd, (5, 5))
    assert (export / "file").read_bytes() == b"".join(bytes([n]) * 1000 for n in range(1, 201))
    assert (export / "file").stat().st_mtime == 5


def test_shared_mappings_and_direct_io(top, export):
    with opened(top / "file") as fd:
        os.ftruncate(fd, 1 << 20)
        with mmap.mmap(fd, 1 << 20) as pages:
            pages[5000:5005] = b"hello"
            pages.flush()
            assert (export / "file").read_bytes()[5000:5005] == b"hello"
            os.pwrite(fd, b"world", 9000)
            assert pages[9000:9005] == b"world"
    run(processes.program("ninepin-verify"), "--direct", "--ioengine=libaio", "--iodepth=16",
        "--rw=randrw", "--size=2m", top / "direct")


def test_sqlite_with_a_write_ahead_log(top):
    sqlite = [tool("sqlite3"), "-cmd", ".timeout 60000", top / "db"]
    assert run(*sqlite, "pragma journal_mode=wal; create table t(x)").stdout == "wal\n"
    inserts = "pragma synchronous=off;" + "insert into t values(1);" * 10
    with background(*sqlite, inserts) as other:
        run(*sqlite, inserts)
        assert other.wait() == 0, other.stdout.read()
    assert run(*sqlite, "select sum(x) from t; pragma integrity_check").stdout == "20\nok\n"


@pytest.mark.parametrize("option", ["cache=auto", "msize=8k", "nodialect"])
def test_extended_attributes(option, serve, export, mount):
    path = mount(serve(), option).path / "file"
    path.touch()
    os.setxattr(path, "user.empty", b"")
    os.setxattr(path, "user.long", noise(3000))
    for side in path, export / "file":
        assert os.getxattr(side, "user.long") == noise(3000)
    assert os.getxattr(path, "user.empty") == b""
    assert sorted(os.listxattr(path)) == ["user.empty", "user.long"]
    with fails_with(errno.EEXIST):
        os.setxattr(path, "user.long", b"x", os.XATTR_CREATE)
    os.removexattr(path, "user.empty")
    with fails_with(errno.ENODATA):
        os.getxattr(path, "user.empty")


def test_fallocate_holes_copies_and_rename_flags(dialect, export):
    with opened(dialect / "a") as fd, opened(dialect / "b") as copy:
        os.write(fd, b"x" * (3 << 16))
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 1 << 16, 1 << 16)
        assert os.lseek(fd, 0, os.SEEK_HOLE) == 1 << 16
        assert os.lseek(fd, 1 << 16, os.SEEK_DATA) == 2 << 16
        assert os.copy_file_range(fd, copy, 4, (1 << 16) - 2, 1) == 4
        fallocate(fd, 0, 0, 1 << 20)
    with fails_with(errno.EEXIST):
        rename_with(NOREPLACE, dialect / "a", dialect / "b")
    rename_with(EXCHANGE, dialect / "a", dialect / "b")
    for side in dialect, export:
        assert (side / "a").read_bytes() == b"\0xx\0\0" and (side / "b").stat().st_size == 1 << 20


def test_other_servers_get_the_errnos_that_make_programs_fall_back(diod, mount):
    top = mount(diod).path
    with opened(top / "a") as fd, opened(top / "b") as copy:
        os.write(fd, b"data")
        with fails_with(errno.EOPNOTSUPP):
            fallocate(fd, 0, 0, 100)
        assert os.lseek(fd, 0, os.SEEK_HOLE) == 4
        assert os.copy_file_range(fd, copy, 4, 0, 0) == 4
    with fails_with(errno.EINVAL):
        rename_with(EXCHANGE, top / "a", top / "b")
    assert (top / "b").read_bytes() == b"data"


def test_ranges_conflict_between_processes_mounts_and_the_host(serve, export, mount):
    server = serve()
    first, second = mount(server).path / "file", mount(server).path / "file"
    with opened(first) as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX, 30, 10)
        fcntl.lockf(fd, fcntl.LOCK_UN, 10, 20)
        for path in first, second, export / "file":
            assert [can_lock(path, start, 10) for start in (10, 20, 30)] == [False, True, False]
        with opened(second) as other:
            query = struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 25, 0, 0)
            assert struct.unpack("hhqqi4x", fcntl.fcntl(other, fcntl.F_GETLK, query)) == \
                (fcntl.F_WRLCK, 0, 30, 10, os.getpid())
        os.close(os.open(first, os.O_RDONLY))  # any close ends a process's locks
        assert can_lock(second)


def test_flock_goes_with_the_open_file(top):
    for _ in range(20):
        with opened(top / "file", os.O_RDWR | os.O_CREAT) as fd, opened(top / "file") as other:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.close(os.dup(fd))
            with fails_with(errno.EAGAIN):
                fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_a_waiter_can_be_interrupted_and_then_sees_what_the_lock_guarded(call, serve, mount):
    server = serve()
    first, second = mount(server), mount(server, "trace")
    script = ("import fcntl, os, signal, sys\n"
              "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
              "fd = os.open(sys.argv[1], os.O_RDWR); os.pread(fd, 9, 0)\n"
              f"try: fcntl.{call}(fd, fcntl.LOCK_EX); print(os.pread(fd, 9, 0))\n"
              "except KeyboardInterrupt: print('interrupted')")
    with opened(first.path / "file") as fd:
        os.write(fd, b"old")
        getattr(fcntl, call)(fd, fcntl.LOCK_EX)
        with background(*python(script, second.path / "file")) as waiter:
            wait_for(lambda: "Tlock" in second.log(), "the request")
            wait_until_blocked(waiter)
            waiter.send_signal(signal.SIGINT)
            assert waiter.communicate()[0] == "interrupted\n"
        asked = second.log().count("Tlock")
        with background(*python(script, second.path / "file")) as waiter:
            wait_for(lambda: second.log().count("Tlock") > asked, "the request")
            os.pwrite(fd, b"new", 0)
            getattr(fcntl, call)(fd, fcntl.LOCK_UN)
            assert waiter.communicate()[0] == "b'new'\n"


def test_open_with_o_creat_never_fails_while_the_host_makes_and_removes_the_name(top, export):
    script = ("import os, sys, time\nos.umask(0)\nprint(flush=True)\n"
              "while True:\n"
              "    os.close(os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)); time.sleep(0.0002)\n"
              "    os.unlink(sys.argv[1]); time.sleep(0.0002)")
    with background(*python(script, export / "name")) as host:
        host.stdout.readline()
        for _ in range(2000):
            with opened(top / "name") as fd:
                assert stat.S_ISREG(os.fstat(fd).st_mode)
        assert host.poll() is None


def test_a_listing_suits_programs_with_32_bit_offsets(top, export):
    for number in range(600):
        (export / f"file-{number}").touch()

    def entries(fd, offset):
        os.lseek(fd, offset, os.SEEK_SET)
        found, buffer = [], ctypes.create_string_buffer(4096)
        while size := LIBC.getdents64(fd, buffer, len(buffer)):
            checked(size)
            data = buffer.raw[:size]
            while data:
                following, length = struct.unpack_from("8xqH", data)
                found.append((data[19:length].partition(b"\0")[0], following))
                data = data[length:]
        return found
    with opened(top, os.O_RDONLY) as fd:
        listing = entries(fd, 0)
        assert len(listing) == 602 and all(0 < offset < 1 << 31 for _, offset in listing)
        (export / os.fsdecode(max(name for name, _ in listing[:300]))).unlink()
        wait_for(lambda: len(os.listdir(top)) == 599, "the kernel to drop its listing")
        assert entries(fd, listing[299][1]) == listing[300:]
