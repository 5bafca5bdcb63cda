"""Changes that others make raise inotify events on a mount."""
import contextlib
import errno
import fcntl
import os
import pathlib
import signal
import stat
import subprocess
import time

import pytest

import watching
import wire
from links import SlowLink
from machine import Machine
from mounted import (EXCHANGE, PROMPTLY, background, fails_with, opened, python, rename_with,
                     restart)
from ordinary import run_as_ordinary_user
from processes import BUILD, hand_over, is_mounted, program, run, wait_for
from relay import Relay, kinds_in
from trouble import figure
from watching import REPLAY_NEXT, Events, Watching, without_repeats


@pytest.fixture
def events():
    with Events() as events:
        yield events


@pytest.fixture
def top(export):
    top = watching.lay_out(export)
    hand_over(export)
    return top


@pytest.fixture
def relay(scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


def agents_of(mounted):
    children = pathlib.Path(f"/proc/{mounted.pid}/task/{mounted.pid}/children").read_text()
    return list(map(int, children.split()))


def is_writing(server):
    with contextlib.suppress(FileNotFoundError):
        return any(fd.lstat().st_mode & stat.S_IWUSR and fd.is_file()
                   for fd in pathlib.Path(f"/proc/{server.pid}/fd").iterdir() if int(fd.name) > 2)
    return True


def await_reports(file):
    """A lock is granted only after the reports of all earlier changes."""
    with opened(file, os.O_RDONLY) as fd:
        fcntl.flock(fd, fcntl.LOCK_SH)


@contextlib.contextmanager
def before_any_report(relay, top):
    """The server makes no report of what the block does until it has ended."""
    with relay.holding_reports():
        os.mknod(top / "first")
        wait_for(lambda: relay.held, "the report that is kept back")
        yield


def in_order(events):
    """IN_DELETE_SELF waits for whoever is looking at the file, so it is put last."""
    return sorted((event[:2] for event in events), key=lambda event: event[0] == "DELETE_SELF")


def assert_no_harm(relay, mounted):
    assert not {kind for kinds in relay.requests for kind in kinds} - watching.HARMLESS
    assert mounted.log() == ""


@pytest.mark.parametrize("script", watching.SCRIPTS)
def test_the_events_are_those_of_the_host(script, top, relay, mount):
    mounted = mount(relay)
    with Watching(top, mounted.path / "top") as both:
        both.check_script(watching.SCRIPTS[script])
    assert_no_harm(relay, mounted)


@pytest.mark.parametrize("seed, options, delay", [
    (1, "cache=auto", 0), (2, "default_permissions", 0), (3, "cache=none", 0),
    (4, "cache=auto", .003)])
def test_random_changes(seed, options, delay, scratch, top, serve, mount, cleanup):
    link = cleanup.enter_context(SlowLink(scratch, serve(), delay))
    relay = cleanup.enter_context(Relay(scratch, link))
    mounted = mount(relay, options)
    with Watching(top, mounted.path / "top") as both:
        watching.check_random_changes(both, scratch / "twin", seed, 15 if delay else 40)
    assert_no_harm(relay, mounted)


@pytest.mark.parametrize("seed", [6, 19])
def test_random_changes_that_are_reported_late(seed, scratch, top, relay, mount):
    mounted = mount(relay)
    with Watching(top, mounted.path / "top") as both:
        watching.check_random_changes(both, scratch / "twin", seed, 20, relay.holding_reports)
    assert_no_harm(relay, mounted)


def test_the_root_and_a_directory_that_was_only_looked_up_are_watched(export, top, serve, mount,
                                                                      events):
    mounted = mount(serve())
    events.add(mounted.path / "top/sub")
    (top / "sub/inner").write_text("new")
    assert events.until("CLOSE_WRITE", "inner")[0] == ("MODIFY", "inner")
    events.add(mounted.path)
    (export / "new").mkdir()
    assert events.until("CREATE", "new/") == [("CREATE", "new/")]


def test_a_directory_is_watched_from_the_moment_that_it_is_made(scratch, export, serve, mount,
                                                                cleanup, events):
    mounted = mount(cleanup.enter_context(SlowLink(scratch, serve(), .02)))
    (mounted.path / "new").mkdir()
    events.add(mounted.path / "new")
    os.mknod(export / "new/file")
    assert events.until("CREATE", "file") == [("CREATE", "file")]


def test_more_directories_than_are_watched_at_once(export, serve, mount, events):
    for number in range(700):
        (export / f"d{number}").mkdir()
    mounted = mount(serve())
    names = os.listdir(mounted.path)
    for name in names:
        events.add(mounted.path / name)
    for name in names:
        os.mknod(export / name / name)
    assert events.until("CREATE", names[-1]) == [("CREATE", name) for name in names]


@pytest.mark.parametrize("script, kinds", [
    ("echo more >>file", ["MODIFY", "CLOSE_WRITE"]), ("chmod 600 file", ["ATTRIB"]),
    ("mv file new", ["MOVE_SELF"]), ("mv file ../outside", ["MOVE_SELF"]),
    ("rm file", ["ATTRIB", "DELETE_SELF"]), ("mv other file", ["ATTRIB", "DELETE_SELF"]),
    ("echo more >>file; rm file", ["MODIFY", "CLOSE_WRITE", "ATTRIB", "DELETE_SELF"]),
    ("mv file file~; echo new >file; rm file~", ["MOVE_SELF", "ATTRIB", "DELETE_SELF"])])
def test_a_watch_on_the_file_itself(script, kinds, top, relay, mount, events):
    mounted = mount(relay)
    events.add(mounted.path / "top/file")
    with relay.holding_reports():
        run("sh", "-ec", script, cwd=top)
    assert list(dict.fromkeys(kind for kind, _ in events.until(kinds[-1], ""))) == kinds


def test_a_removal_is_raised_for_the_right_file_after_a_lookup_has_overtaken_it(top, relay, mount,
                                                                                events):
    mounted = mount(relay)
    events.add(mounted.path / "top/file")
    with relay.holding_reports():
        (top / "other").rename(top / "file")
        assert (mounted.path / "top/file").read_text() == "old other"
    events.until("DELETE_SELF", "")


def test_a_removed_directory_ends_its_watch_but_not_its_successors(top, relay, mount, events):
    mounted = mount(relay)
    old, parent = events.add(mounted.path / "top/sub"), events.add(mounted.path / "top")
    with before_any_report(relay, top):
        run("sh", "-ec", "rm -r sub; mkdir sub; rmdir sub; mkdir -m 777 sub", cwd=top)
        with pytest.raises(FileExistsError):
            (mounted.path / "top/sub").mkdir()  # which looks the new one up
        successor = os.open(mounted.path / "top/sub", os.O_RDONLY)
    try:
        assert events.add(f"/proc/self/fd/{successor}") not in (old, parent)
        assert events.so_far(top).count(("DELETE_SELF", "")) == 1
        os.mknod("made", dir_fd=successor)
        assert os.listdir(successor) == os.listdir(top / "sub") == ["made"]
    finally:
        os.close(successor)


@pytest.mark.parametrize("flags", [0, os.O_APPEND, os.O_TRUNC])
def test_the_new_contents_can_be_read_when_the_event_arrives(flags, top, serve, mount, events):
    mounted = mount(serve())
    events.add(mounted.path / "top")
    with opened(mounted.path / "top/file", os.O_RDONLY) as reader:
        for number in range(100):
            with opened(top / "file", os.O_WRONLY | flags) as writer:
                os.write(writer, b"%d" % number * (number % 7 + 1))
                expected = (top / "file").read_bytes()
            events.until("CLOSE_WRITE", "file")
            assert os.pread(reader, 1 << 16, 0) == expected
            assert os.fstat(reader).st_size == len(expected)


@pytest.mark.parametrize("option", ["cache=auto", "cache=none"])
def test_sendfile_has_the_right_size_while_a_new_file_is_replayed(option, scratch, top, serve,
                                                                  mount):
    """It trusts the kernel's i_size, which the agent's replies and late notices can upset."""
    mounted = mount(serve(), option)
    os.listdir(mounted.path / "top")
    with opened(scratch / "copy") as copy:
        for name in map(str, range(100)):
            for size in 1000, 300_000, 100, 5000, 4096:
                (top / name).write_bytes(bytes(size))
                with opened(mounted.path / "top" / name, os.O_RDONLY) as fd:
                    assert os.sendfile(copy, fd, None, 1 << 20) == size
                os.lseek(copy, 0, os.SEEK_SET)


@pytest.mark.parametrize("option", ["cache=auto", "cache=none"])
def test_the_report_of_a_truncation_does_not_come_during_the_first_read(option, scratch, top, relay,
                                                                        mount, events):
    """The kernel would ignore where that read ends, and make up zeros. The agent is stopped,
    or its replay of the truncation would most often correct the size in time."""
    script = ("import os, sys\n"
              "copy = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT)\n"
              "os.sendfile(copy, os.open(sys.argv[1], os.O_RDONLY), None, 1 << 20)")
    (top / "file").write_bytes(bytes(300_000))
    mounted = mount(relay, option)
    events.add(mounted.path / "top")
    events.so_far(top)
    (agent,) = agents_of(mounted)
    with opened(mounted.path / "top/file", os.O_PATH) as fd, contextlib.ExitStack() as stack:
        os.kill(agent, signal.SIGSTOP)
        stack.callback(os.kill, agent, signal.SIGCONT)
        with before_any_report(relay, top):
            os.truncate(top / "file", 100)
            reports = relay.reports
            relay.round_trips()
            relay.hold(lambda frame: kinds_in(frame) == ["Tread"])
            reader = stack.enter_context(background(
                *python(script, f"/proc/{os.getpid()}/fd/{fd}", scratch / "copy")))
            wait_for(lambda: {"Tread", "Tbarrier"} & {*sum(relay.requests, [])}, "the open")
        wait_for(lambda: relay.reports >= reports + 2, "the report of the truncation")
        time.sleep(0.05)  # for the notice to reach the kernel
        relay.stop_holding()
        relay.release()
        assert reader.wait(PROMPTLY) == 0, reader.stdout.read()
    assert (scratch / "copy").stat().st_size == 100


def test_a_program_can_be_run_while_its_events_are_replayed(top, serve, mount):
    mounted = mount(serve())
    for number in range(150):
        (top / f"program{number}").write_text(f"#!/bin/sh\nexit {number}\n")
        (top / f"program{number}").chmod(0o755)
        assert subprocess.run(mounted.path / f"top/program{number}").returncode == number


@pytest.mark.parametrize("script", watching.SCRIPTS)
def test_own_changes_are_reported_once_and_reach_another_mount(script, scratch, top, serve, mount):
    """Neither mount's replays may come back to the other as changes."""
    server, twin = serve(), watching.lay_out(scratch / "twin")
    one, other = mount(server), mount(server)
    with Watching(twin, twin) as local, Watching(top, one.path / "top") as own, \
            Watching(top, other.path / "top") as others:
        for directory in twin, one.path / "top":
            run("sh", "-ec", watching.SCRIPTS[script], cwd=directory)
        expected = in_order(local.finish_round())
        # The server closes a file after close(2) has returned.
        wait_for(lambda: not is_writing(server), "the files to be closed")
        assert in_order(own.finish_round()) == expected
        others.rounds += 1
        others.await_reports()
        assert without_repeats(others.on_mount["events"]) == without_repeats(own.on_host["events"])
        assert own.finish_round() == []


def test_an_own_change_is_repeated_if_it_has_overtaken_an_earlier_one(top, relay, mount, events):
    mounted = mount(relay)
    events.add(mounted.path / "top")
    with relay.holding_reports():
        (top / "file").unlink()
        os.mknod(mounted.path / "top/file")
    assert [kind for kind, name in events.so_far(top) if name == "file"] == \
        ["CREATE", "DELETE", "CREATE"]


@pytest.mark.parametrize("new", ["top/new", "outside/new"])
@pytest.mark.parametrize("options", ["rw", "ro"])
def test_a_working_directory_and_a_descriptor_follow_a_rename(new, options, export, top, serve,
                                                              mount):
    (top / "sub/in").mkdir()
    mounted = mount(serve(), options)
    (mounted.path / "outside").stat()
    with opened(mounted.path / "top/sub/inner", os.O_RDONLY) as fd, \
            background("sh", "-c", 'cd "$0" && echo && exec sleep 100',
                       mounted.path / "top/sub/in") as inside:
        inside.stdout.readline()
        (top / "sub").rename(export / new)
        wait_for(lambda: os.readlink(f"/proc/{inside.pid}/cwd") == f"{mounted.path}/{new}/in",
                 "the working directory to follow", PROMPTLY)
        assert os.readlink(f"/proc/self/fd/{fd}") == f"{mounted.path}/{new}/inner"
    wait_for(lambda: not (mounted.path / "top/sub").exists(), "the old name to go", PROMPTLY)


def test_a_working_directory_outlasts_the_events_of_its_predecessor(top, relay, mount, events):
    mounted = mount(relay)
    events.add(mounted.path / "top")
    old = events.add(mounted.path / "top/sub")
    with contextlib.ExitStack() as cleanup:
        with before_any_report(relay, top):
            run("sh", "-ec", "rm -r sub; mkdir sub; rmdir sub; mkdir sub", cwd=top)
            with pytest.raises(FileExistsError):
                (mounted.path / "top/sub").mkdir()  # which looks the new one up
            fd = cleanup.enter_context(opened(mounted.path / "top/sub", os.O_PATH))
            run("sh", "-ec", "mv sub aside; touch sub; rm sub; mv aside sub", cwd=top)
        assert ("DELETE", "inner") in events.so_far(top)
        assert os.readlink(f"/proc/self/fd/{fd}") == f"{mounted.path}/top/sub"
        assert events.add(f"/proc/self/fd/{fd}") != old


def test_events_come_again_when_the_mount_is_uncovered(root, export, serve, mount, events):
    mounted = mount(serve())
    events.add(mounted.path)
    os.listdir(mounted.path)
    run("mount", "-t", "tmpfs", "cover", mounted.path)
    try:
        os.mknod(export / "unheard")
        wait_for(lambda: "is not to be found there" in mounted.log(), "the log")
        assert os.listdir(mounted.path) == []
    finally:
        run("umount", mounted.path)

    def is_heard():
        (export / "file").write_text("")
        return events.read(.1)
    wait_for(is_heard, "events to come again", PROMPTLY)
    assert len(mounted.log().splitlines()) == 1


@pytest.fixture
def nested(root, top, relay, mount, cleanup):
    """A mount, with a tmpfs on its top/sub/covered that has a file "kept"."""
    (top / "sub/covered").mkdir()
    mounted = mount(relay)
    run("mount", "-t", "tmpfs", f"nested-{mounted.pid}", mounted.path / "top/sub/covered")
    cleanup.callback(run, "umount", "--lazy", f"nested-{mounted.pid}", status=None)
    (mounted.path / "top/sub/covered/kept").write_text("kept")
    return mounted


@pytest.mark.parametrize("old, kept", [("sub", "new/covered/kept"), ("sub/covered", "new/kept")])
def test_a_mount_below_follows_a_rename(old, kept, top, nested, events):
    events.add(nested.path / "top")
    (top / old).rename(top / "new")
    events.until("MOVED_TO", "new/")
    assert (nested.path / "top" / kept).read_text() == "kept" and nested.log() == ""


@pytest.mark.parametrize("script", [
    "mkdir new", "mkdir new; rmdir new; touch new; rm new; mkdir new",
    "mv other new; mv new file; mkdir t; mv t new"])
def test_a_mount_on_a_new_directory_outlasts_its_events(script, root, top, relay, mount, events):
    mounted = mount(relay)
    events.add(mounted.path / "top")
    with before_any_report(relay, top):
        run("sh", "-ec", script, cwd=top)
        run("mount", "-t", "tmpfs", "nested", mounted.path / "top/new")
    try:
        (mounted.path / "top/new/kept").write_text("kept")
        assert events.so_far(top)[-1] in (("CREATE", "new/"), ("MOVED_TO", "new/"))
        assert is_mounted(mounted.path / "top/new") and mounted.log() == ""
        assert (mounted.path / "top/new/kept").read_text() == "kept"
    finally:
        run("umount", "--lazy", mounted.path / "top/new", status=None)


def test_nothing_is_replayed_on_a_mount_below(top, nested, events):
    events.add(nested.path / "top")
    before = watching.times_of(nested.path / "top/sub/covered")
    run("sh", "-ec", "echo new >kept; rm kept; mkdir made", cwd=top / "sub/covered")
    events.so_far(top)
    assert watching.times_of(nested.path / "top/sub/covered") == before


def test_what_the_user_may_only_read_has_events_too(top, serve, mount, events):
    """The kernel checks modes for an ordinary user, and so would refuse the replay."""
    mounted = mount(serve(), "uid=4321", "gid=4321")
    events.add(mounted.path / "top")
    run("sh", "-ec", "echo more >>file; chmod 444 file; mv file new; rm other", cwd=top)
    assert list(dict.fromkeys(events.so_far(top))) == [
        ("MODIFY", "file"), ("CLOSE_WRITE", "file"), ("ATTRIB", "file"), ("MOVED_FROM", "file"),
        ("MOVED_TO", "new"), ("DELETE", "other")]
    status = (mounted.path / "top/new").stat()
    assert (status.st_uid, status.st_mode) == (4321, 0o100444)
    assert mounted.log() == ""


BUSY_HOST = """
import itertools, os, sys
for number in itertools.count():
    name = f"{sys.argv[1]}/f{number % 50}"
    open(name, "w").close()
    os.rename(name, name + "~")
    os.unlink(name + "~")
    if number == 100:
        print(flush=True)
"""


def test_unmounting_is_not_held_up(export, top, serve, mount):
    server = serve()
    with background(*python(BUSY_HOST, top)) as host:
        host.stdout.readline()
        for _ in range(5):
            mounted = mount(server)
            with Events() as events:
                events.add(mounted.path / "top")
                events.until("DELETE", "f0~")
            run("fusermount3", "-u", mounted.path)
            assert mounted.process.wait(PROMPTLY) == 0


def test_a_killed_agent_is_replaced(top, relay, mount, events):
    mounted = mount(relay)
    events.add(mounted.path / "top")
    assert agents_of(mounted) == []
    for _ in range(3):
        for number in range(300):
            (top / f"f{number}").write_text("")
        os.kill(*wait_for(lambda: agents_of(mounted), "the agent"), signal.SIGKILL)
        # The event that it was raising may come twice, and may be that of the last round's marker.
        names = {name for _, name in events.so_far(top)} - {"last"}
        assert names == {f"f{number}" for number in range(300)}
    assert len(os.listdir(top)) == 303
    assert_no_harm(relay, mounted)


def test_a_stopped_agent_holds_nothing_up(top, serve, mount, events):
    mounted = mount(serve())
    events.add(mounted.path / "top")
    assert (mounted.path / "top/sub/inner").exists() and events.so_far(top) == []
    (agent,) = agents_of(mounted)
    os.kill(agent, signal.SIGSTOP)
    try:
        run("sh", "-ec", "echo new >file; mv sub new", cwd=top)
        wait_for(lambda: not (mounted.path / "top/sub").exists(), "the old name to go", PROMPTLY)
        assert (mounted.path / "top/file").read_text() == "new\n"
    finally:
        os.kill(agent, signal.SIGCONT)
    events.until("MOVED_TO", "new/")


AFTER_THE_AGENT = """
mkdir export mnt
"$1/ninepind" --no-root-squash --listen unix:socket export 2>log &
until grep -q ready log; do sleep 0.01; done
"$1/ninepin-mount" -f ./socket mnt &
daemon=$!
until mountpoint -q mnt; do sleep 0.01; done
ls mnt; touch export/first
until read -r agent </proc/$daemon/task/$daemon/children || [[ $agent ]]; do sleep 0.01; done
sleep 0.3 # for it to finish, so that no other takes its place
kill -9 $agent
while [[ -e /proc/$agent ]]; do sleep 0.01; done
echo $((agent - 1)) >/proc/sys/kernel/ns_last_pid
sh -c 'echo $$ >mnt/pid'
[[ $(<export/pid) == "$agent" ]]
umount mnt
"""


@pytest.mark.unsanitized
def test_a_process_that_gets_the_agents_pid_is_served(root, scratch):
    with Machine(scratch) as machine:  # whose pid namespace is its own
        machine.run(AFTER_THE_AGENT, BUILD, timeout=60)


def test_a_daemon_in_a_pid_namespace_of_its_own(root, scratch, top, relay, cleanup, events):
    """The agent's requests have other pids than those that the daemon knows its children by."""
    point, init = scratch / "mnt", scratch / "init.pid"
    point.mkdir()
    cleanup.callback(lambda: os.kill(int(init.read_text()), signal.SIGKILL))
    cleanup.callback(run, "umount", "--lazy", point, status=None)
    # The first child is the namespace's init, and must last. libfuse 3.18 would make it mount(8).
    run("unshare", "--pid", "sh", "-c", 'sleep 600 >&- 2>&- & echo $! >"$0"; exec "$@"', init,
        program("ninepin-mount"), relay.address, point)
    events.add(point / "top")
    run("sh", "-ec", "mv file new; rm other", cwd=top)
    assert events.so_far(top) == [("MOVED_FROM", "file"), ("MOVED_TO", "new"), ("DELETE", "other")]
    assert not {kind for kinds in relay.requests for kind in kinds} - watching.HARMLESS
    run("umount", point)


def test_nobody_else_can_stand_in_for_the_agent(serve, mount):
    mounted = mount(serve())
    with opened(mounted.path, os.O_RDONLY) as fd, fails_with(errno.ECANCELED):
        fcntl.ioctl(fd, REPLAY_NEXT, bytearray(4096))
    (mounted.path / "real").write_text("real")


def test_after_a_reconnection_every_directory_is_announced_and_watched(top, serve, mount, events):
    server = serve()
    mounted = mount(server)
    events.add(mounted.path / "top/sub")
    with opened(mounted.path / "top/sub/inner", os.O_RDONLY):
        for _ in range(2):
            restart(server, mounted, meanwhile=lambda: (top / "sub/inner").write_text("new"))
            seen = events.until("ATTRIB", "")
            assert set(seen + events.so_far(top / "sub")) == {("ATTRIB", ""), ("MODIFY", "inner")}
    assert mounted.log().count("inotify events may be missing, as the connection was lost") == 1


def test_a_burst_beyond_the_kernels_queue_loses_nothing(top, relay, mount, events):
    mounted = mount(relay)
    events.add(mounted.path / "top")
    names = [f"f{number}" for number in range(9000)]
    with relay.holding_reports():
        for name in names:
            (top / name).write_bytes(b"x")
    seen = []
    while ("CLOSE_WRITE", names[-1]) not in seen[-1:]:
        seen += [event[1:3] for event in events.read(PROMPTLY)] or pytest.fail(f"{seen[-5:]}")
    assert seen == [(kind, name) for name in names for kind in ("CREATE", "MODIFY", "CLOSE_WRITE")]


@pytest.mark.unsanitized
def test_after_an_overflow_the_directory_is_announced(top, serve, mount, events):
    mounted = mount(serve())
    events.add(mounted.path / "top")
    events.so_far(top)
    (agent,) = agents_of(mounted)
    os.listdir(mounted.path / "outside")
    os.kill(agent, signal.SIGSTOP)
    try:
        for _ in range(7):
            for _ in range(5000):
                os.mknod(top.parent / "outside/f")
                os.unlink(top.parent / "outside/f")
            await_reports(mounted.path / "top/file")
        os.mknod(top / "lost")
        await_reports(mounted.path / "top/file")
        assert figure(mounted, "VmHWM") < 64 << 20
    finally:
        os.kill(agent, signal.SIGCONT)
    assert events.until("ATTRIB", "", 120).count(("CREATE", "lost")) == 0
    assert mounted.log().count("may be missing, as they came faster") == 1


@pytest.mark.parametrize("option, reason", [
    ("nonotify", None), ("ro", "the mount is read-only"), ("nodialect", "does not report them"),
    ("cache=loose", "this cache mode hears of none"), (None, "does not report them")])
def test_where_there_are_no_events_the_log_says_so_once(option, reason, scratch, top, serve, mount,
                                                        cleanup, events):
    relay = cleanup.enter_context(Relay(scratch, serve(), offer=None if option else wire.DIALECT))
    mounted = mount(relay, *filter(None, [option]))
    events.add(mounted.path / "top")
    for name in "one", "two":
        os.mknod(top / name)
        wait_for(lambda: (mounted.path / "top" / name).exists(), "the file", PROMPTLY)
    if reason:
        wait_for(lambda: reason in mounted.log(), "the log", PROMPTLY)
    assert events.read(.2) == []
    assert len(mounted.log().splitlines()) == bool(reason)
    assert option == "ro" or agents_of(mounted) == []


def test_exchanged_files_stay_alive(top, serve, mount, events):
    mounted = mount(serve())
    for name in "", "file", "other":
        events.add(mounted.path / "top" / name)
    rename_with(EXCHANGE, top / "file", top / "other")
    assert [event for event in events.so_far(top) if event[1] or event[0] != "MOVE_SELF"] == [
        ("MOVED_FROM", "file"), ("MOVED_TO", "other"), ("MOVED_FROM", "other"),
        ("MOVED_TO", "file")]
    assert (mounted.path / "top/file").read_text() == "old other"


@pytest.mark.parametrize("test", [
    "test_random_changes[1-cache=auto-0]", "test_what_the_user_may_only_read_has_events_too",
    "test_unmounting_is_not_held_up"], ids=lambda test: test.removeprefix("test_"))
def test_as_an_ordinary_user(test, scratch):
    run_as_ordinary_user(scratch, f"test_mount_events.py::{test}")
