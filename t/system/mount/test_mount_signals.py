"""While the server is away, callers wait through signals, but can always be killed."""
import errno
import fcntl
import os
import signal
import struct
import subprocess
import threading
import time

import pytest

from mounted import background, can_lock, freeze, opened, python, restart, wait_until_blocked
from processes import hand_over, is_mounted, run, wait_for
from relay import Relay
from trouble import await_log, mount_tmpfs

# Below the 15 seconds after which the mount gives up on a silent server, which frees everybody.
SOON = 10

# Python would hide EINTR by trying again, so this calls the C library.
CALLS = """
import ctypes, os, signal, sys
libc = ctypes.CDLL(None, use_errno=True)
path = sys.argv[1].encode()
fd, buffer = os.open(path, os.O_RDWR | os.O_DSYNC), ctypes.create_string_buffer(9)
calls = {
    "open": lambda: min(libc.open(path, os.O_RDONLY), 0),
    "create": lambda: min(libc.open(path + b".new", os.O_CREAT | os.O_EXCL, 0o644), 0),
    "write": lambda: libc.write(fd, b"x", 1) - 1,
    "read": lambda: libc.pread(fd, buffer, 1, ctypes.c_long(2)) - 1,
    "fsync": lambda: libc.fsync(fd),
    "mkdir": lambda: libc.mkdir(path + b".directory", 0o755),
    "lock": lambda: libc.flock(fd, 2),
}
for number in signal.SIGALRM, signal.SIGINT:
    signal.signal(number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print(flush=True)
signal.sigwait([signal.SIGUSR1])
print("ok" if calls[sys.argv[2]]() == 0 else ctypes.get_errno(), flush=True)
"""


@pytest.fixture
def callers(export, cleanup):
    """callers(mounted, *calls) are processes that make those calls after go()."""
    def start(mounted, *calls):
        for call in calls:
            (export / call).mkdir()
            (export / call / "file").write_text("text")
        hand_over(export)
        started = [cleanup.enter_context(background(*python(CALLS, mounted.path / call / "file",
                                                            call))) for call in calls]
        for process in started:
            assert process.stdout.readline() == "\n"
        return started
    return start


def go(processes):
    for process in processes:
        process.send_signal(signal.SIGUSR1)
        wait_until_blocked(process)


def test_a_handled_signal_interrupts_nothing(serve, mount, callers):
    server = serve()
    mounted = mount(server)
    waiting = callers(mounted, "open", "create", "write", "read", "fsync", "mkdir")

    def meanwhile():
        go(waiting)
        for _ in range(5):
            for process in waiting:
                process.send_signal(signal.SIGALRM)
            time.sleep(0.2)
    restart(server, mounted, meanwhile=meanwhile)
    assert [process.stdout.read() for process in waiting] == ["ok\n"] * len(waiting)


def test_but_it_does_interrupt_a_wait_for_a_lock(serve, export, mount, callers):
    mounted = mount(serve())
    (waiter,) = callers(mounted, "lock")
    with open(export / "lock/file") as host:
        fcntl.flock(host, fcntl.LOCK_EX)
        go([waiter])
        waiter.send_signal(signal.SIGALRM)
        assert waiter.stdout.read() == f"{errno.EINTR}\n"


def test_ctrl_c_frees_a_program_that_handles_it(serve, export, mount, callers):
    server = serve()
    mounted = mount(server)
    waiting = callers(mounted, "open", "mkdir", "fsync")
    server.kill()
    await_log(mounted, "reconnecting")
    go(waiting)
    for process in waiting:
        process.send_signal(signal.SIGINT)
    assert [process.stdout.readline() for process in waiting] == [f"{errno.EINTR}\n"] * 3
    server.start()
    assert os.listdir(mounted.path / "mkdir") == ["file"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
def test_a_fatal_signal_frees_every_caller_of_a_stopped_server(number, serve, mount, callers):
    server = serve()
    mounted = mount(server)
    waiting = callers(mounted, "open", "create", "write", "read", "fsync", "mkdir", "lock")
    freeze(server)
    go(waiting)
    for process in waiting:
        process.send_signal(number)
    assert [process.wait(SOON) for process in waiting] == [-number] * len(waiting)
    assert "lost" not in mounted.log()
    server.thaw()
    run("flock", "--timeout", SOON, mounted.path / "lock/file", "true")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGQUIT], ids=["KILL", "QUIT"])
def test_a_killed_writer_goes_and_what_it_was_told_of_still_lands(number, serve, export, mount):
    server = serve()
    mounted = mount(server)
    script = ("import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
              "fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT); os.write(fd, b'x')\n"
              "os.fsync(fd); print(flush=True); signal.sigwait([signal.SIGUSR1])\n"
              "while os.write(fd, b'x' * 65536): print(flush=True)")
    without_core = ["prlimit", "--core=0", "env", "--default-signal=QUIT"]
    with background(*python(script, mounted.path / "file", prefix=without_core)) as writer:
        writer.stdout.readline()
        freeze(server)
        writer.send_signal(signal.SIGUSR1)
        acknowledged = len([writer.stdout.readline() for _ in range(50)])
        writer.send_signal(number)
        assert writer.wait(SOON) == -number and "lost" not in mounted.log()
        acknowledged += len(writer.stdout.read())
    server.thaw()
    run("sync", mounted.path / "file")
    assert (export / "file").read_bytes().startswith(b"x" * (1 + 65536 * acknowledged))


def test_a_lock_granted_to_a_killed_child_leaves_its_parents_alone(scratch, serve, export, mount):
    def lock_range(start):
        return struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, start, 10, 0)
    script = f"import fcntl; fcntl.fcntl(0, fcntl.F_OFD_SETLK, {lock_range(10)})"
    with Relay(scratch, serve()) as relay:
        mounted = mount(relay)
        granted, delivered = threading.Event(), threading.Event()

        def hold_back_the_grant(frame):
            if "Tlock" in relay.requests[-1]:
                granted.set()
                delivered.wait(SOON)
            return frame
        with opened(mounted.path / "file") as fd:
            fcntl.fcntl(fd, fcntl.F_OFD_SETLK, lock_range(0))
            os.fsync(fd)
            relay.alter = hold_back_the_grant
            with subprocess.Popen(python(script), stdin=fd) as child:
                assert granted.wait(SOON)
                child.kill()
            delivered.set()
            for _ in range(2):  # the first may be sent before the grant has arrived
                os.fsync(fd)
            assert not can_lock(export / "file", 0, 10)
        mounted.stop()


@pytest.mark.parametrize("how", ["stopped", "gone"])
def test_df_and_umount_do_not_wait_for_the_server(root, how, serve, export, mount, cleanup):
    (export / "disk").mkdir()
    mount_tmpfs(cleanup, export / "disk", "1m")
    server = serve()
    mounted = mount(server)
    assert os.statvfs(mounted.path / "disk").f_blocks == 256  # which are not the figures to give
    (mounted.path / "file").write_text("text")  # which outdates what was known
    if how == "stopped":
        freeze(server)
    else:
        server.kill()
    size = ["df", "--output=size"]
    assert run(*size, mounted.path, timeout=SOON).stdout == run(*size, export).stdout
    run("umount", mounted.path, timeout=SOON)
    assert not is_mounted(mounted.path) and mounted.process.wait(30) == 0


LIST_INTO_A_MAPPING = """
import ctypes, mmap, os, sys
pages = mmap.mmap(os.open(sys.argv[1] + "/buffer", os.O_RDONLY), 0, mmap.MAP_PRIVATE)
pages.madvise(mmap.MADV_RANDOM)
start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
directory = os.open(sys.argv[1] + "/directory", os.O_RDONLY)
for page in range(0, len(pages), 8192):
    os.listdir(directory)
    assert ctypes.CDLL(None).getdents64(directory, ctypes.c_void_p(start + page), 4096) > 0
    os.lseek(directory, 0, os.SEEK_SET)
"""


def test_listing_into_a_mapped_file_does_not_deadlock(serve, export, mount):
    """getdents holds a page of the listing while it faults on its buffer, and a change on the host
    makes the daemon drop that page."""
    (export / "directory").mkdir()
    run("truncate", "-s", "40m", export / "buffer")
    mounted = mount(serve())
    with background(*python(LIST_INTO_A_MAPPING, mounted.path)) as lister:
        def change():
            (export / "directory/name").touch()
            (export / "directory/name").unlink()
            return lister.poll() is not None
        try:
            wait_for(change, "the listings", 120)
        except AssertionError:
            mounted.kill()
            raise
        assert (lister.stdout.read(), lister.returncode) == ("", 0)
