"""How changes on the host reach the mount: by reports, whatever they race with."""
import concurrent.futures
import contextlib
import fcntl
import mmap
import os
import time

import pytest

import talk
from mounted import CHANGES, PROMPTLY, opened, reported, restart
from processes import hand_over, run, wait_for
from relay import RCHANGES, Relay, kinds_in
from trouble import mount_tmpfs


@pytest.fixture
def relay(scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


@contextlib.contextmanager
def callers(relay):
    """Threads for calls whose replies the relay keeps back. They are freed at the end."""
    with concurrent.futures.ThreadPoolExecutor(64) as pool:
        try:
            yield pool
        finally:
            relay.stop_holding()
            relay.release()


def await_held(relay, count):
    wait_for(lambda: sum(frame[4] != RCHANGES for frame in relay.held) == count, "the replies")


def observe(top, fd):
    try:
        listing = {name: (top / name).stat()[0:7:6] for name in os.listdir(top)}
    except FileNotFoundError:
        return None
    status = os.fstat(fd)
    return (listing, [(top / name).exists() for name in ("file", "new")], top.stat().st_mtime_ns,
            status.st_mode, status.st_size, status.st_nlink, os.pread(fd, 99, 0))


@pytest.mark.parametrize("where", ["host", "second mount"])
def test_changes_show_in_stat_ls_and_open_files(where, relay, export, mount):
    for name in CHANGES:
        (export / name).mkdir()
        (export / name / "file").write_text("old text")
    hand_over(export)
    top = mount(relay).path
    other = export if where == "host" else mount(relay.server).path
    for name, script in CHANGES.items():
        with opened(top / name / "file", os.O_RDONLY) as fd, \
                opened(export / name / "file", os.O_RDONLY) as host:
            before = observe(top / name, fd)
            assert before == observe(export / name, host)
            with reported(relay, lambda: observe(top / name, fd) == after, name):
                run("sh", "-ec", script, cwd=other / name)
                after = observe(export / name, host)
                assert after != before


def test_it_is_the_report_that_makes_a_change_show(relay, export, mount):
    (export / "file").touch(0o644)
    top = mount(relay).path

    def seen():
        return (top / "file").stat().st_mode & 0o777, (top / "new").exists()
    assert seen() == (0o644, False)
    with reported(relay, lambda: seen() == (0o600, True), "the change"), relay.holding_reports():
        (export / "file").chmod(0o600)
        (export / "new").touch()
        time.sleep(1.5)  # past the timeout of what no watch covers
        assert seen() == (0o644, False)


def test_a_listing_that_overtakes_the_report_still_updates_the_replaced_file(relay, export, mount):
    for name in "file", "new":
        (export / name).write_text(name)
    top = mount(relay).path
    with opened(top / "file", os.O_RDONLY) as fd:
        assert os.fstat(fd).st_nlink == 1
        with reported(relay, lambda: os.fstat(fd).st_nlink == 0, "the lost link"), \
                relay.holding_reports():
            os.rename(export / "new", export / "file")
            assert os.listdir(top) == ["file"]


def test_two_lookups_at_once_do_not_replace_the_watch(relay, export, mount):
    (export / "d").mkdir()
    top = mount(relay, "nonotify").path  # or the lookup of d would have it watched
    with opened(top / "d", os.O_PATH) as directory, callers(relay) as pool:
        def exists(name):
            return os.access(name, os.F_OK, dir_fd=directory)
        relay.requests.clear()
        relay.hold(lambda frame: b"first" in frame)
        first = pool.submit(exists, "first")
        await_held(relay, 1)
        assert not exists("second")
        relay.release()
        assert not first.result()
        assert sum("Twatch" in kinds for kinds in relay.requests) == 1
        relay.hold(None)
        with reported(relay, lambda: exists("first") and exists("second"), "the new files"):
            (export / "d/first").touch()
            (export / "d/second").touch()


def test_a_chmod_between_two_overlapping_stats_shuts_others_out(root, relay, export, mount):
    """The kernel keeps the first of two overlapping replies, so it lacks what the daemon knows."""
    (export / "file").write_text("secret")
    top = mount(relay, "allow_other").path

    def may_read():
        return run(*talk.as_user(4001), "test", "-r", top / "file", status=None).returncode == 0
    with opened(top / "file", os.O_PATH) as fd, callers(relay) as pool:
        assert may_read()
        with reported(relay, lambda: True, "the touch"):
            os.utime(export / "file")
        assert not (top / "absent").exists()  # its reply follows the report
        with reported(relay, lambda: not may_read(), "the chmod"), relay.holding_reports():
            relay.hold(lambda frame: frame[4] != RCHANGES - 1)
            before = pool.submit(os.fstat, fd)
            await_held(relay, 1)
            older = relay.held[0]
            (export / "file").chmod(0o600)
            after = pool.submit(os.fstat, fd)
            await_held(relay, 2)
            relay.hold(None)
            relay.release(lambda frame: frame is older)
            assert before.result().st_mode == 0o100644
            relay.release(lambda frame: frame[4] != RCHANGES)
            assert after.result().st_mode == 0o100600


def test_a_write_that_raises_no_event_shows_when_the_writer_closes(relay, export, mount):
    """As with AIO, inotify says nothing of a store. This one does not even move the times."""
    (export / "file").write_text("old")
    top = mount(relay).path
    with contextlib.ExitStack() as writer, opened(top / "file", os.O_RDONLY) as fd:
        pages = writer.enter_context(mmap.mmap(writer.enter_context(opened(export / "file")), 0))
        pages[:] = b"one"
        assert (top / "file").read_text() == "one" and os.pread(fd, 9, 0) == b"one"
        pages[:] = b"two"
        with reported(relay, lambda: os.pread(fd, 9, 0) == b"two", "the store"):
            writer.close()


@pytest.mark.parametrize("script", ["rm link", "rm d/link", "touch new; mv new link",
                                    "ln file d/another", "mv link ../gone; rm ../gone"])
def test_a_change_to_one_link_shows_in_the_count_of_another(script, relay, export, mount):
    (export / "d").mkdir()
    (export / "file").touch()
    for name in "link", "d/link":
        os.link(export / "file", export / name)
    top = mount(relay).path
    assert not (top / "d/absent").exists() and (top / "file").stat().st_nlink == 3

    def is_shown():
        return (top / "file").stat().st_nlink == (export / "file").stat().st_nlink != 3
    with reported(relay, is_shown, "the count"), relay.holding_reports():
        run("sh", "-ec", script, cwd=export)


def test_our_own_changes_leave_the_attributes_of_hard_links_alone(relay, export, mount):
    for name in "file", "doomed":
        (export / name).touch()
    os.link(export / "file", export / "link")
    hand_over(export)
    top = mount(relay).path
    assert (top / "file").stat().st_nlink == 2 and (top / "doomed").exists()
    for change in (top / "doomed").unlink, (top / "new").mkdir:
        with reported(relay, lambda: True, "our change"), relay.holding_reports():
            change()
    assert not (top / "absent").exists()  # its reply follows the reports
    relay.round_trips()
    assert (top / "file").stat().st_nlink == 2 and relay.round_trips() == []


def test_stuck_directories_hold_up_neither_other_changes_nor_locks(relay, export, mount):
    """A lookup holds its directory's lock, which the kernel needs to drop a name in there."""
    stuck = [f"d{number}" for number in range(40)]
    for name in *stuck, "healthy":
        (export / name).mkdir()
    hand_over(export)
    mounted = mount(relay)
    top = mounted.path
    assert not any((top / name / "new").exists() for name in (*stuck, "healthy"))
    with opened(top / "lock") as fd, callers(relay) as pool:
        relay.hold(lambda frame: b"never" in frame)
        for name in stuck:
            pool.submit((top / name / "never").exists)
        await_held(relay, len(stuck))
        with reported(relay, (top / "healthy/new").exists, "the change elsewhere"):
            for name in *stuck, "healthy":
                (export / name / "new").touch()
        pool.submit(fcntl.lockf, fd, fcntl.LOCK_EX).result(PROMPTLY)
        assert "locks no longer wait" in mounted.log()
    wait_for(lambda: all((top / name / "new").exists() for name in stuck), "the rest", PROMPTLY)


def test_a_lock_waits_for_the_pages_of_another_file_however_long(relay, export, mount):
    (export / "data").write_bytes(b"o" * (8 << 20))
    hand_over(export)
    top = mount(relay).path
    with opened(top / "lock") as lock, opened(top / "data", os.O_RDONLY) as fd, \
            callers(relay) as pool:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        assert os.pread(fd, 1, 7 << 20) == b"o"
        relay.hold(lambda frame: kinds_in(frame) == ["Tread"])
        pool.submit(os.pread, fd, 1, 1 << 20)  # it keeps a page locked
        await_held(relay, 1)
        relay.hold(None)
        with reported(relay, lambda: True, "the write"), opened(export / "data") as host:
            os.pwrite(host, b"N", 7 << 20)
        granted = pool.submit(fcntl.lockf, lock, fcntl.LOCK_EX)
        assert not concurrent.futures.wait([granted], 2).done
        relay.release()
        granted.result(PROMPTLY)
        assert os.pread(fd, 1, 7 << 20) == b"N"


def test_open_files_are_watched_again_after_a_reconnection(relay, export, mount, cleanup):
    for name in "abc":
        (export / name).touch()
    mounted = mount(relay)
    fds = [cleanup.enter_context(opened(mounted.path / name, os.O_RDONLY)) for name in "abc"]
    relay.requests.clear()
    with callers(relay):  # all are opened again before the new watch is known to be there
        relay.hold(lambda frame: "Twatch" in kinds_in(frame))
        restart(relay.server, mounted)
        wait_for(lambda: sum("Tlopen" in kinds for kinds in relay.requests) == 3, "the opens")
        await_held(relay, 1)
    for fd in fds:
        os.fsync(fd)  # waits for the file to be opened again
    for turn in range(2):  # the first checks each name, and the second fetches under the watch
        time.sleep(0.1)
        list(map(os.fstat, fds))
        assert not (mounted.path / f"absent-{turn}").exists()  # its reply follows the checks'
    time.sleep(0.1)
    relay.round_trips()
    list(map(os.fstat, fds))
    assert relay.round_trips() == []


def test_an_attribute_of_a_mount_point_shows_though_its_parent_hears_nothing(
        root, relay, export, mount, cleanup):
    (export / "inner").mkdir()
    mount_tmpfs(cleanup, export / "inner", "1m")
    top = mount(relay).path
    assert os.listxattr(top / "inner") == []
    os.setxattr(export / "inner", "security.colour", b"red")
    wait_for(lambda: os.listxattr(top / "inner"), "the attribute", PROMPTLY)
