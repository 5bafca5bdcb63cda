"""ninepin-mount's command line, and its life from mounting to unmounting."""
import errno
import mmap
import os
import pathlib
import re
import shlex
import signal
import socket
import time

import pytest

import processes
from links import SlowLink
from machine import Machine
from mounted import fails_with, freeze, noise, opened
from processes import hand_over, is_mounted, program, run, wait_for

MOUNT = program("ninepin-mount")


@pytest.fixture
def place(scratch, cleanup):
    """A mount point for a daemon that goes into the background."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    path = scratch / "place"
    path.mkdir()
    cleanup.callback(run, "fusermount3", "-u", "-z", path, status=None)
    return path


def silence():
    """The command inherits standard error, and whoever reads that would wait for its end."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def test_help_and_manual_name_the_same_options():
    text = run(MOUNT, "--help").stdout
    manual = (processes.SOURCE / "man/ninepin-mount.1").read_text()
    flags, options = text.split("Examples:")[0].split("Mount options:")
    assert set(re.findall(r"--([a-z]+)", flags)) == set(
        re.findall(r"Fl -([a-z]+)", "".join(re.findall(r"^\.It .*\n", manual, re.M))))
    assert set(re.findall(r"^  ([a-z_]+)", options, re.M)) == set(
        re.findall(r"^\.It Cm ([a-z_]+)", manual, re.M))
    assert re.fullmatch(r"ninepin-mount \d+\.\d+\.\d+\n", run(MOUNT, "--version").stdout)


@pytest.mark.parametrize("words, status, cause", [
    ("{gone} {place}", 1, "No such file or directory; is the server listening"),
    ("127.0.0.1:{port} {place}", 1, "Connection refused"),
    ("{server} {place} -o aname=nothing", 1, 'no export "nothing": set aname to'),
    ("exec:true {place}", 1, "such as ninepind --listen stdio DIR"),
    ("fd:99 {place}", 1, "Bad file descriptor; start the program with a socket"),
    ("{server} {place}/missing", 1, "missing: No such file or directory"),
    ("{server} /dev/null", 1, "Not a directory"),
    ("{server}", 2, "no mount point"),
    ("{server} {place} --colour", 2, "unknown option --colour"),
    ("{server} {place} -o ro,colour", 2, "unknown mount option colour"),
    ("{server} {place} -o cache=some", 2, "auto, none or loose"),
    ("{server} {place} -o msize=100", 2, "8K"),
    ("{server} {place} -o busy_poll=10001", 2, "microseconds, from 0 to 10000"),
    ("{server} {place} -o uid=-1", 2, "id -u"),
    ("host:99999 {place}", 2, "bad address"),
])
def test_a_mistake_gets_one_line(scratch, serve, words, status, cause):
    words = words.format(server=serve().address, place=scratch, gone=scratch / "gone",
                         port=processes.free_port())
    lines = run(MOUNT, *words.split(), status=status).stderr.splitlines()
    assert len(lines) == 1 and cause in lines[0]
    assert not is_mounted(scratch)


@pytest.mark.parametrize("option, count", [("rw", 1), ("cache=auto", 0), ("nodialect", 0)])
def test_a_slow_link_gets_cache_fast_suggested(scratch, serve, mount, cleanup, option, count):
    mounted = mount(cleanup.enter_context(SlowLink(scratch, serve(), 0.005)), option)
    os.listdir(mounted.path)
    trips = re.findall(r"round trip to the server takes (\S+) ms; -o cache=fast", mounted.log())
    assert len(trips) == count and all(float(trip) >= 10 for trip in trips)


@pytest.mark.parametrize("device, advice", [
    ("install -m 0 /dev/null /run/fuse; mount --bind /run/fuse /dev/fuse", "the usual mode, 666"),
    ("mount -t tmpfs empty /dev", "modprobe fuse"),
], ids=["forbidden", "absent"])
def test_an_unusable_device_gets_one_line(root, scratch, serve, place, device, advice):
    address = serve().address
    with Machine(scratch) as machine:
        (line,) = machine.run(f"""{device}
            setpriv --inh-caps=-all --bounding-set=-dac_override "$@"
            """, MOUNT, address, place, status=1).splitlines()
    assert line.startswith("ninepin-mount: cannot open /dev/fuse: ") and advice in line


def test_in_the_background_it_finds_a_relative_socket_again(serve, export, place):
    server = serve()
    (export / "file").write_text("text")
    run(MOUNT, "./socket", os.path.relpath(place, server.home), cwd=server.home)
    assert os.listdir(place) == ["file"]
    server.kill()
    server.start()
    assert (place / "file").read_text() == "text"


def test_in_the_background_a_command_runs_again_in_the_same_directory(scratch, export, place):
    (export / "inner").mkdir()
    (export / "inner/file").write_text("text")
    command = " ".join([f"exec:echo $$ >{scratch}/pid; exec", shlex.quote(program("ninepind")),
                        *processes.SANDBOX_FLAGS, "--listen stdio inner"])
    run(MOUNT, command, place, "-o", "reconnect_timeout=10", cwd=export, preexec_fn=silence)
    first = int((scratch / "pid").read_text())
    os.kill(first, signal.SIGKILL)
    assert (place / "file").read_text() == "text"
    assert int((scratch / "pid").read_text()) != first


def test_mount_fuse3_with_the_options_of_fstab(root, serve, export, place):
    (export / "a,b").mkdir()
    (export / "a,b/file").write_text("text")
    address = serve().address
    run(processes.tool("mount.fuse3"), f"{MOUNT}#{address}", place, "-o",
        "defaults,_netdev,nofail,relatime,x-systemd.automount,ro,noexec,Cache=NONE")
    assert (place / "a,b/file").read_text() == "text"
    with fails_with(errno.EROFS):
        (place / "new").touch()
    source, kind, options = run("findmnt", "-no", "SOURCE,FSTYPE,OPTIONS", place).stdout.split()
    assert (source, kind) == (address, "fuse.ninepin-mount") and "noexec" in options


def test_the_generic_words_of_mount_are_accepted(root, serve, mount):
    mounted = mount(serve(), "nouser,nomand,silent,lazytime,nodiratime,noiversion,X-mount.mkdir",
                    "ro,rw,dirsync,nosymfollow")
    options = run("findmnt", "-no", "OPTIONS", mounted.path).stdout.strip().split(",")
    assert {"rw", "dirsync", "nosymfollow"} <= set(options)


def test_remount_changes_the_mount_that_is_there(root, serve, export, mount, place):
    server = serve()
    top = mount(server).path
    run(MOUNT, server.address, top, "-o", "remount,ro")
    with fails_with(errno.EROFS):
        (top / "new").touch()
    run(MOUNT, server.address, top, "-o", "rw,nosuid,nodev,relatime,user_id=0,group_id=0,remount")
    (top / "new").touch()
    assert len(run("findmnt", "-n", top).stdout.splitlines()) == 1
    assert "nothing is mounted there" in run(MOUNT, server.address, place, "-o", "remount",
                                             status=1).stderr


def test_a_mount_point_inside_the_export_is_refused(serve, scratch, export, cleanup):
    inside = export / "deep/inside"
    inside.mkdir(parents=True)
    (scratch / "link").symlink_to(inside)
    cleanup.callback(run, "fusermount3", "-u", "-z", inside, status=None)
    address = serve().address
    for path in inside, scratch / "link":
        (line,) = run(MOUNT, address, path, status=1).stderr.splitlines()
        assert f"it is inside the export, {export}; choose a directory outside" in line
        assert not is_mounted(inside)


def test_in_the_background_it_logs_to_syslog(root, serve, scratch, place):
    server = serve()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog, Machine(scratch) as machine:
        syslog.bind(str(scratch / "log"))
        syslog.settimeout(30)
        machine.run("""mkdir /run/dev; cp -a /dev/{null,fuse} /run/dev; ln -s "$1" /run/dev/log
            mount --bind /run/dev /dev; shift; "$@"
            """, scratch / "log", MOUNT, server.address, place)
        server.kill()
        assert re.fullmatch(rf"<\d+>.* ninepin-mount\[\d+]: lost {server.address}: .*",
                            syslog.recv(4096).decode())


def test_a_comma_in_an_option_is_escaped(serve, export, mount):
    (export / "a,b").mkdir()
    (export / "a,b/file").touch()
    assert os.listdir(mount(serve(), f"aname={export}/a\\,b").path) == ["file"]


def test_a_command_as_the_address(export, mount):
    class Command:
        aname = ""
        address = " ".join(["exec:" + shlex.quote(program("ninepind")), *processes.SANDBOX_FLAGS,
                            "--listen stdio", str(export)])
    (mount(Command).path / "file").write_text("text")
    assert (export / "file").read_text() == "text"


def test_trace_prints_each_message_with_names_escaped(serve, mount):
    mounted = mount(serve(), "trace")
    (mounted.path / "new\x1b[2J").mkdir()
    assert re.search(r'->   Tmkdir .*name="new\\x1b\[2J".*<-   Rmkdir', mounted.log(), re.S)


@pytest.mark.unsanitized  # ThreadSanitizer has a thread of its own that keeps waking
def test_idle_daemons_do_not_run_at_all(root, serve, mount, scratch):
    # In a namespace of its own, or the mounts of other tests would wake it. It must not keep copies
    # of those either: removing a mount point detaches them, which wakes it likewise.
    without_others = """
        awk -v top="$0/" 'index($5, top "ninepin-") == 1 { print $5 }' /proc/self/mountinfo |
            xargs -r umount --lazy --no-canonicalize 2>/dev/null
        exec "$@"
    """
    server = serve("--busy-poll", "10000",
                   prefix=["unshare", "--mount", "sh", "-c", without_others, scratch.parent])
    mounted = mount(server, "busy_poll=10000")
    for number in range(200):
        (mounted.path / str(number)).write_text("text")

    def time_run():
        return [path.read_text() for daemon in (server, mounted)
                for path in pathlib.Path(f"/proc/{daemon.pid}/task").glob("*/schedstat")]
    time.sleep(13)  # the last timer to run out is that of an idle worker, after 10 seconds
    before = time_run()
    time.sleep(3)
    assert before and time_run() == before


def test_unmounting_ends_it(serve, mount):
    mounted = mount(serve())
    (mounted.path / "file").write_text("text")
    run("fusermount3", "-u", mounted.path)
    assert mounted.process.wait(30) == 0


def test_sigterm_sends_pending_writes_and_dirty_pages(serve, export, mount):
    server = serve()
    mounted = mount(server)
    data = noise(3 << 20)
    (export / "mapped").write_bytes(bytes(4096))
    hand_over(export)
    with opened(mounted.path / "written", close_fails_with=errno.ENOTCONN) as fd, \
            opened(mounted.path / "mapped", close_fails_with=errno.ENOTCONN) as other, \
            mmap.mmap(other, 4096) as pages:
        pages[:5] = b"dirty"
        freeze(server)
        assert os.write(fd, data) == len(data)
        mounted.process.terminate()
        server.thaw()
        assert mounted.process.wait(30) == 0
    wait_for(lambda: not is_mounted(mounted.path), "the mount to go")
    assert (export / "written").read_bytes() == data
    assert (export / "mapped").read_bytes()[:5] == b"dirty"


def test_it_says_so_when_it_ends_with_writes_unsent(serve, mount):
    server = serve()
    mounted = mount(server, "reconnect_timeout=2")
    with opened(mounted.path / "file", close_fails_with=errno.ENOTCONN) as fd:
        freeze(server)
        os.write(fd, b"data")
        mounted.process.terminate()
        server.kill()
        assert mounted.process.wait(30) == 1
    assert "a write to file failed after it was acknowledged" in mounted.log()
    mounted.kill()
