"""cache=fast: a change that fails after it has returned is never silent, and harms nothing."""
import errno
import fcntl
import os
import resource
import threading
import time

import pytest

from links import SlowLink
from mounted import await_same, barrier, fails_with, noise, opened, put, snapshot
from processes import hand_over, run, wait_for
from relay import Relay, kinds_in
from trouble import Faulty, await_log, mount_tmpfs, stopped

LOGGED = " failed after it was acknowledged: "


@pytest.fixture
def disk(root, export, cleanup):
    """The export has room enough for changes to be deferred, until disk() takes all of it."""
    mount_tmpfs(cleanup, export, "24m")
    hand_over(export)

    def fill():
        (export / "filler").write_bytes(bytes(os.statvfs(export).f_bavail * 4096))
    return fill


def begin(mounted):
    """Makes a directory, and in it one change of each kind, which the next need not wait for."""
    new = mounted.path / "above/new"
    new.mkdir(parents=True)
    for name in "precious", "spare":
        (new / name).write_text("old" if name == "precious" else "")
        os.utime(new / name, (1, 1))
        (new / name).chmod(0o644)
    (new / "spare").unlink()
    barrier(new)
    new.stat()
    return new


def archive(scratch):
    (scratch / "tree").mkdir()
    for number in range(20):
        (scratch / f"tree/f{number}").write_bytes(noise(5000, number))
    run("tar", "-cf", scratch / "tar", "-C", scratch / "tree", *(f"f{n}" for n in range(20)))
    return scratch / "tar"


@pytest.mark.parametrize("trouble, error", [("full disk", errno.ENOSPC), ("denied", errno.EACCES),
                                            ("file size limit", errno.EFBIG),
                                            ("same names", errno.EEXIST)])
def test_trouble_in_the_middle_of_tar(trouble, error, disk, serve, mount, scratch, export):
    """The server is stopped, so tar has ended, with success, before any of its changes is tried."""
    limit = (resource.RLIMIT_FSIZE, (4096, 4096))
    server = serve(preexec_fn=lambda: trouble == "file size limit" and resource.setrlimit(*limit))
    mounted = mount(server, "cache=fast")
    new, host = begin(mounted), export / "above/new"
    with stopped(server):
        run("tar", "-xf", archive(scratch), "--no-same-owner", "--no-same-permissions", "-m",
            cwd=new)
        if trouble == "full disk":
            disk()
        elif trouble == "denied":
            host.chmod(0o555)
        elif trouble == "same names":
            (host / "f0").write_text("the host's")
        before = snapshot(host)
    for directory in new, new.parent, mounted.path:
        with fails_with(error):
            barrier(directory)
        barrier(directory)
    assert f" above/new/f0{LOGGED}{os.strerror(error)}" in mounted.log()
    assert before.items() <= snapshot(host).items()
    await_same(new, host)


def test_a_quota_in_the_middle_of_tar(serve, mount, scratch, export, cleanup):
    """Such a file system can fail at close too, so nothing but the writes is deferred."""
    faulty = cleanup.enter_context(Faulty(scratch, export))
    hand_over(faulty.store)
    mounted = mount(serve(), "cache=fast")
    new = begin(mounted)
    faulty.fail("write", errno.EDQUOT)
    result = run("tar", "-xf", archive(scratch), "--no-same-owner", cwd=new, status=2)
    assert "Disk quota exceeded" in result.stderr
    with fails_with(errno.EDQUOT):
        barrier(mounted.path)
    assert f" above/new/f0{LOGGED}Disk quota exceeded" in mounted.log()
    assert (faulty.store / "above/new/precious").read_text() == "old"


def test_only_the_directories_above_a_failure_report_it(disk, serve, mount):
    server = serve()
    mounted = mount(server, "cache=fast")
    (mounted.path / "beside").mkdir()
    new = begin(mounted)
    with stopped(server):
        put(new / "file", b"lost")
        disk()
    barrier(mounted.path / "beside")
    with opened(new / "file", os.O_RDONLY) as fd, fails_with(errno.ENOSPC):
        os.fsync(fd)
    with fails_with(errno.ENOSPC):
        barrier(new)


def test_a_tree_with_a_failure_is_renamed_once_a_barrier_above_it_has_failed(disk, serve, mount,
                                                                             export):
    server = serve()
    mounted = mount(server, "cache=fast")
    new, other = begin(mounted), mounted.path / "other"
    other.mkdir()
    with stopped(server):
        put(new / "file", b"lost")
        put(other / "file", b"lost")
        disk()
    with fails_with(errno.ENOSPC):
        new.rename(new.parent / "published")
    with fails_with(errno.ENOSPC):
        barrier(new.parent)
    with fails_with(errno.ENOSPC):
        other.rename(mounted.path / "published")
    (export / "filler").unlink()
    new.rename(new.parent / "aside")
    assert sorted(os.listdir(export / "above")) == ["aside"]
    with fails_with(errno.ENOSPC):
        barrier(new.parent / "aside")


@pytest.mark.parametrize("then", ["moved", "replaced"])
def test_a_file_that_has_lost_its_name_fails_the_directories_that_had_it(then, serve, mount, export,
                                                                         scratch, cleanup):
    """As when the host rotates a log during an outage."""
    relay = cleanup.enter_context(Relay(scratch, serve()))
    mounted = mount(relay, "cache=fast")
    new, host = begin(mounted), export / "above/new"
    with opened(new / "precious", os.O_WRONLY | os.O_APPEND) as fd:
        barrier(new)
        relay.open.clear()
        relay.cut_at("Tappend", done=False)
        os.write(fd, b"lost")
    wait_for(lambda: relay.cuts, "the cut")
    (host / "precious").rename(host / "rotated")
    if then == "replaced":
        (host / "precious").touch()
    relay.open.set()
    for directory in new, new.parent, mounted.path:
        with fails_with(errno.ESTALE):
            barrier(directory)
    assert f"a write to above/new/precious{LOGGED}" in mounted.log()


@pytest.mark.parametrize("then", ["rename", "unlink"])
def test_an_original_stays_if_its_replacement_is_lost(then, disk, serve, mount, export):
    server = serve()
    mounted = mount(server, "cache=fast")
    new = begin(mounted)
    with stopped(server):
        put(new / "copy", b"new")
        if then == "rename":
            os.rename(new / "copy", new / "precious")
        else:
            (new / "precious").unlink()
            assert not (new / "precious").exists()
        disk()
    with fails_with(errno.ENOSPC):
        barrier(new)
    assert (export / "above/new/precious").read_text() == (new / "precious").read_text() == "old"
    assert ("refused to rename copy over precious" if then == "rename" else
            f"removing above/new/precious{LOGGED}") in mounted.log()


@pytest.mark.parametrize("how", ["O_TRUNC", "ftruncate"])
def test_an_original_is_not_emptied_if_its_copy_is_lost(how, disk, serve, mount, scratch, export,
                                                        cleanup):
    mounted = mount(cleanup.enter_context(SlowLink(scratch, serve(), 0.02)), "cache=fast")
    new = begin(mounted)
    with opened(new / "precious", os.O_WRONLY) as fd, opened(new / "copy") as copy:
        barrier(new)
        disk()
        os.write(copy, b"old")
        with fails_with(errno.ENOSPC):
            os.ftruncate(fd, 0) if how == "ftruncate" else put(new / "precious", b"")
        assert (export / "above/new/precious").read_text() == "old"
        assert "refused to truncate" in mounted.log()
        with fails_with(errno.ENOSPC):
            os.fsync(copy)
        os.ftruncate(fd, 0)
    with fails_with(errno.ENOSPC):
        barrier(mounted.path)
    assert (export / "above/new/precious").read_text() == ""


@pytest.mark.parametrize("then", ["unlink", "rename from", "rename to", "chmod", "truncate"])
def test_what_the_host_has_made_under_our_name_comes_to_no_harm(then, serve, mount, export):
    server = serve()
    mounted = mount(server, "cache=fast")
    new, host = begin(mounted), export / "above/new"
    with stopped(server):
        with opened(new / ("other" if then == "rename to" else "name")) as fd:
            os.write(fd, b"ours")
            {"unlink": lambda: os.unlink(new / "name"),
             "rename from": lambda: os.rename(new / "name", new / "precious"),
             "rename to": lambda: os.rename(new / "other", new / "name"),
             "chmod": lambda: os.fchmod(fd, 0o600),
             "truncate": lambda: os.ftruncate(fd, 0)}[then]()
        (host / "name").write_text("the host's")
        hand_over(host)
        before, mode = snapshot(host), host.stat().st_mode
    with fails_with(errno.EEXIST):
        barrier(mounted.path)
    assert before.items() <= snapshot(host).items() and host.stat().st_mode == mode
    await_same(new, host)


def test_what_was_made_in_a_directory_that_failed_goes_with_it(serve, mount, export):
    server = serve()
    mounted = mount(server, "cache=fast")
    new, host = begin(mounted), export / "above/new"
    (new / "first").mkdir()
    put(new / "first/file", b"waited for")
    with stopped(server):
        (new / "inner").mkdir()
        put(new / "inner/file", b"ours")
        (host / "inner").mkdir()
    with fails_with(errno.EEXIST):
        barrier(new)
    assert os.listdir(host / "inner") == []
    await_same(new, host)
    assert f"making above/new/inner{LOGGED}" in mounted.log()


def test_a_file_that_the_host_made_during_an_outage_is_not_taken_for_ours(serve, mount, export,
                                                                          scratch, cleanup):
    server = serve()
    relay = cleanup.enter_context(Relay(scratch, server))
    new = begin(mount(relay, "cache=fast"))
    with stopped(server):
        put(new / "name", b"ours, and longer")
        (export / "above/new/name").write_text("the host's")
        hand_over(export)
        relay.cut()
    with fails_with(errno.EEXIST):
        barrier(new)
    assert (export / "above/new/name").read_text() == "the host's"


@pytest.mark.parametrize("done", [False, True])
def test_an_append_in_doubt_is_found_among_the_hosts(done, serve, mount, export, scratch, cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top = mount(relay, "cache=fast").path
    with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"first\n")
        os.fsync(fd)
        relay.open.clear()
        relay.cut_at("Tappend", done)
        os.write(fd, b"second\n")
        wait_for(lambda: relay.cuts, "the cut")
        with open(export / "log", "a") as log:
            log.write("the host's\n")
        relay.open.set()
        os.fsync(fd)
    lines = ["second", "the host's"]
    assert (export / "log").read_text().splitlines() == ["first", *(lines if done else lines[::-1])]


@pytest.mark.parametrize("done", [False, True])
@pytest.mark.parametrize("text", [b"new\n", b"newer\n"])
def test_an_append_in_doubt_after_a_truncation_is_made_once(text, done, serve, mount, export,
                                                            scratch, cleanup):
    """The size that the append before the truncation left says nothing about where to look."""
    server = serve()
    relay = cleanup.enter_context(Relay(scratch, server))
    top = mount(relay, "cache=fast").path
    with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, b"1\n")
        os.fsync(fd)
        with stopped(server):
            relay.round_trips()
            os.write(fd, b"2\n")
            wait_for(lambda: any("Tappend" in kinds for kinds in relay.requests), "the append")
            relay.cut_at("Tappend", done)
            os.ftruncate(fd, 0)
            os.write(fd, text)
        os.fsync(fd)
    assert relay.cuts == 1
    assert (export / "log").read_bytes() == text


@pytest.mark.parametrize("how", ["fallocate", "copy"])
def test_an_append_in_doubt_is_looked_for_after_what_the_server_has_added(how, serve, mount, export,
                                                                          scratch, cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top, record = mount(relay, "cache=fast").path, bytes(5)
    put(top / "source", record)
    with opened(top / "log") as fd, opened(top / "source") as source, \
            opened(top / "log", os.O_WRONLY | os.O_APPEND) as appender:
        os.fsync(fd)
        if how == "fallocate":
            os.posix_fallocate(fd, 0, len(record))
        else:
            os.copy_file_range(source, fd, len(record))
        relay.cut_at("Tappend", done=False)
        os.write(appender, record)
        os.fsync(appender)
    assert relay.cuts == 1
    assert (export / "log").read_bytes() == record * 2


def test_a_time_that_is_set_again_does_not_hide_a_later_append(serve, mount, export, scratch,
                                                               cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    new, host = begin(mount(relay, "cache=fast")), export / "above/new/precious"
    with opened(new / "precious", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"er")
        os.fsync(fd)
        relay.hold(lambda frame: {"Tsetattr", "Tappend"} & set(kinds_in(frame)))
        os.utime(fd, (2, 2))
        os.write(fd, b" still")
        os.statvfs(new)  # its request comes after all that is not held back
        relay.stop_holding()
        relay.cut()
        os.fsync(fd)
    assert host.read_text() == "older still"
    assert host.stat().st_mtime != 2


def test_a_new_file_outlasts_a_large_append_that_stays_in_doubt(serve, mount, export, scratch,
                                                                cleanup):
    """The append is what shows that the file on the host is the one that the mount has made."""
    relay = cleanup.enter_context(Relay(scratch, serve()))
    mounted = mount(relay, "cache=fast")
    new, data = begin(mounted), noise(50_000)
    relay.hold(lambda frame: "Tlcreate" in kinds_in(frame))
    relay.cut_at("Tappend", done=True)
    with opened(new / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        with fails_with(errno.EIO):
            os.write(fd, data)
        relay.stop_holding()
        os.write(fd, b"more")
    barrier(new)
    assert (export / "above/new/log").read_bytes() == data + b"more"
    assert LOGGED not in mounted.log()


@pytest.mark.parametrize("cache", ["fast", "loose"])
def test_no_append_passes_for_part_of_one_that_stayed_in_doubt(cache, serve, mount, export, scratch,
                                                               cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top, line = mount(relay, f"cache={cache}").path, b"same\n"
    with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, line)
        os.fsync(fd)
        relay.cut_at("Tappend", done=True)
        with fails_with(errno.EIO):
            os.write(fd, line * 10_000)
        relay.cut_at("Tappend", done=False)
        try:
            count = os.write(fd, line)
        except OSError as error:  # unless the size has been fetched meanwhile
            assert error.errno == errno.EIO
            count = 0
        os.fsync(fd)
    assert relay.cuts == 2
    assert (export / "log").stat().st_size == len(line) * 10_001 + count


@pytest.mark.parametrize("hosts_lines", [0, 1000])
def test_an_append_in_doubt_is_looked_for_after_a_large_one(hosts_lines, serve, mount, export,
                                                            scratch, cleanup):
    """The kernel takes the file to be as long as its own appends have made it."""
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top, line = mount(relay, "cache=fast,nonotify").path, b"same\n"
    with opened(top / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        os.write(fd, line * 100)
        os.fsync(fd)
        (export / "log").write_bytes(line * hosts_lines)
        with opened(top / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # brings the report
        os.write(fd, line)
        os.write(fd, line * 10_000)
        relay.cut_at("Tappend", done=False)
        os.write(fd, line)
        os.fsync(fd)
    assert relay.cuts == 1
    assert (export / "log").stat().st_size == len(line) * (hosts_lines + 10_002)


def test_a_time_that_is_set_again_does_not_hide_a_later_name(serve, mount, export, scratch,
                                                             cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    new, host = begin(mount(relay, "cache=fast")), export / "above/new"
    os.utime(new, (1, 1))
    (new / "first").mkdir()
    barrier(new)
    new.stat()
    relay.hold(lambda frame: {"Tsetattr", "Tmkdir"} & set(kinds_in(frame)))
    os.utime(new, (2, 2))
    (new / "second").mkdir()
    os.statvfs(new)  # its request comes after all that is not held back
    relay.stop_holding()
    relay.cut()
    barrier(new)
    assert (host / "second").is_dir()
    assert host.stat().st_mtime != 2


def test_what_has_returned_outlasts_an_outage_that_callers_do_not(serve, mount, export):
    server = serve()
    mounted = mount(server, "cache=fast,reconnect_timeout=1")
    new = begin(mounted)
    server.freeze()
    put(new / "copy", b"new")
    os.rename(new / "copy", new / "precious")
    put(new / "other", b"text")
    server.kill()
    for call in (new / "other").stat, lambda: os.listdir(new), lambda: barrier(new):
        with fails_with(errno.EIO):
            call()
    server.start()
    await_log(mounted, "reconnected")
    barrier(new)
    assert {path.name: path.read_text() for path in (export / "above/new").iterdir()} == {
        "precious": "new", "other": "text"}


def test_what_has_returned_outlasts_a_link_that_comes_and_goes(serve, mount, export, scratch,
                                                               cleanup):
    """No one outage is as long as reconnect_timeout, but together they are."""
    relay = cleanup.enter_context(Relay(scratch, serve()))
    new = begin(mount(relay, "cache=fast,reconnect_timeout=2"))

    def come_late():
        if relay.cuts < 3:
            time.sleep(1.2)
            relay.cut_at("Twrite", done=False)
        return float("inf")
    with opened(new / "file") as fd:
        barrier(new)
        relay.budget = come_late
        relay.cut_at("Twrite", done=False)
        os.write(fd, b"text")
        wait_for(lambda: (export / "above/new/file").read_text() == "text", "the write")
        os.fsync(fd)
    assert relay.cuts >= 3


@pytest.mark.parametrize("kind", ["Twrite", "Tappend", "Tlcreate", "Tunlinkat"])
def test_a_change_that_ends_32_connections_is_given_up(kind, serve, mount, export, scratch,
                                                       cleanup):
    """reconnect_timeout is over before that. The change that follows it is not lost."""
    relay = cleanup.enter_context(Relay(scratch, serve()))
    mounted = mount(relay, "cache=fast,reconnect_timeout=1")
    new = begin(mounted)
    put(new / "spare", b"")

    def cut_again():
        time.sleep(0.05)
        relay.cut_at(kind, done=False)
        return float("inf")
    flags = os.O_WRONLY | (os.O_APPEND if kind == "Tappend" else 0)
    with opened(new / "precious", flags) as fd, opened(new / "next") as next_fd:
        barrier(new)
        relay.budget = cut_again
        relay.cut_at(kind, done=False)
        with relay.holding_requests():
            {"Twrite": lambda: os.write(fd, b"new"),
             "Tappend": lambda: os.write(fd, b"new"),
             "Tlcreate": lambda: os.close(os.open(new / "file", os.O_WRONLY | os.O_CREAT, 0o644)),
             "Tunlinkat": lambda: os.unlink(new / "spare")}[kind]()
            os.utime(next_fd, (2, 2))
        await_log(mounted, f"{LOGGED}Input/output error")
        assert relay.cuts >= 32
        wait_for(lambda: (export / "above/new/next").stat().st_mtime == 2, "the next change")
        with fails_with(errno.EIO):
            barrier(new)
        if kind in ("Twrite", "Tappend"):
            with fails_with(errno.EIO):
                os.fsync(fd)
    assert mounted.log().count(LOGGED) == 1
    assert {path.name: path.read_text() for path in (export / "above/new").iterdir()} == {
        "precious": "old", "next": "", "spare": ""}


@pytest.mark.parametrize("hidden", ["file", "directory", "from the start"])
def test_a_mode_that_keeps_the_owner_out_loses_nothing_with_the_connection(hidden, serve, mount,
                                                                           export, scratch, root,
                                                                           cleanup):
    """The server carries out all that it is sent, but from the creation on no reply gets back."""
    relay = cleanup.enter_context(Relay(scratch, serve()))
    mounted = mount(relay, "cache=fast")
    new = begin(mounted)
    (new / "inner").mkdir()
    (new / "inner").chmod(0o755)
    put(new / "inner/first", b"waited for")
    barrier(new)
    (new / "inner").stat()
    relay.hold(lambda frame: "Tlcreate" in kinds_in(frame) or relay.held_tags or relay.held)

    def cut():
        wait_for(lambda: relay.held, "the creation")
        time.sleep(0.3)
        relay.stop_holding()
        relay.cut()
    cutter = threading.Thread(target=cut)
    cutter.start()
    cleanup.callback(cutter.join)
    with opened(new / "inner/file", mode=0o200 if hidden == "from the start" else 0o644) as fd:
        os.write(fd, b"text")
        if hidden == "file":
            os.fchmod(fd, 0o200)
    if hidden == "directory":
        (new / "inner").chmod(0o600)
    barrier(new)
    assert (export / "above/new/inner/file").read_text() == "text"
    assert LOGGED not in mounted.log()


def test_a_failure_that_nobody_has_heard_of_is_the_exit_status(disk, serve, mount):
    server = serve()
    mounted = mount(server, "cache=fast")
    new = begin(mounted)
    with stopped(server):
        put(new / "file", b"lost")
        disk()
    mounted.clean_exits = (1,)
    mounted.stop()
    assert f"a write to above/new/file{LOGGED}No space left" in mounted.log()


def test_a_failed_removal_is_the_exit_status_too(serve, mount, export):
    server = serve()
    mounted = mount(server, "cache=fast")
    new = begin(mounted)
    with stopped(server):
        (new / "precious").unlink()
        (export / "above/new").chmod(0o555)
    await_log(mounted, f"removing above/new/precious{LOGGED}")
    (export / "above/new").chmod(0o755)
    mounted.clean_exits = (1,)
    mounted.stop()


def test_what_the_server_would_refuse_fails_at_once(serve, mount, export):
    (export / "file").write_text("text")
    hand_over(export)
    top = mount(serve("--read-only"), "cache=fast").path
    assert snapshot(top) == snapshot(export)
    for _ in range(3):
        for change in (top / "file").unlink, (top / "new").touch, (top / "file").touch:
            with fails_with(errno.EROFS):
                change()
