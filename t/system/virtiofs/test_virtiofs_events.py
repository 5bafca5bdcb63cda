"""ninepin-notify in real guests. The tests of one kernel share a guest."""
import contextlib
import pathlib
import tempfile

import pytest

import qemu
import watching
from processes import Server, program, run, wait_for
from relay import Relay
from vm import Vm
from watching import REPLAY_GID, Watching

pytestmark = pytest.mark.unsanitized
START = """ninepin-notify /mnt/{0} 2>/tmp/{0}.log >&2 &
    echo $!
    until grep -q raising /tmp/{0}.log; do kill -0 $!; sleep 0.02; done"""


@pytest.fixture(scope="module", params=qemu.SERIES)
def vm(request):
    with Vm(request.param) as vm:
        server = vm.enter_context(Server(vm.top, [vm.export("share")], squash_root=False))
        vm.relay = vm.enter_context(Relay(vm.top, server))
        vm.attach("share", vm.relay)
        for tag, flags in {"readonly": ["--readonly", "--posix-acl"], "never": ["--cache", "never"],
                           "always": ["--cache", "always"]}.items():
            vm.attach(tag, vm.export(tag), *flags)
        vm.boot()
        yield vm


@contextlib.contextmanager
def notifying(vm, tag):
    """Gives a new directory on the host and in the guest, and the agent's pid."""
    top = watching.lay_out(pathlib.Path(tempfile.mkdtemp(dir=vm.top / tag)))
    pid = int(vm.guest.run(START.format(tag)))
    try:
        yield top, f"/mnt/{top.relative_to(vm.top)}", pid
    finally:
        end(vm, pid, "TERM")


def end(vm, pid, signal):
    """Signals the agent, and waits for both of its processes to go."""
    vm.guest.run(f"""kill -{signal} {pid} 2>/dev/null || :
        while grep -qs '(ninepin-notify) [^Z]' /proc/[0-9]*/stat; do sleep 0.02; done""",
                 seconds=60)


def assert_no_harm(vm):
    assert not {kind for kinds in vm.relay.requests for kind in kinds} - watching.HARMLESS
    assert "inotify" not in vm.daemons["share"].log()


@pytest.fixture(autouse=True)
def forget_requests(vm):
    vm.relay.requests.clear()


def test_the_events_are_those_of_the_host(vm):
    with notifying(vm, "share") as (top, there, _):
        for name in watching.SCRIPTS:
            watching.lay_out(top / name)
        with Watching(top, there, vm) as both:
            for name, script in watching.SCRIPTS.items():
                if not name.startswith("move "):
                    both.check_script(f"cd '{name}/top'; {script}")
    assert_no_harm(vm)


@pytest.mark.parametrize("seed", [5, 19])
def test_random_changes(seed, vm, scratch):
    with notifying(vm, "share") as (top, there, _), Watching(top, there, vm) as both:
        watching.check_random_changes(both, scratch, seed, 15)
    assert_no_harm(vm)


@pytest.mark.parametrize("tag", ["readonly", "never"])
def test_other_options(tag, vm):
    with notifying(vm, tag) as (top, there, _), Watching(top, there, vm) as both:
        both.check_script("echo new >new; echo more >>file; mv other sub/; chmod 700 sub; rm file")


READ_AT_EACH_EVENT = """
import os, sys
from watcher import Inotify
mounted, on_host = sys.argv[1:]
events, reader = Inotify(), os.open(mounted, os.O_RDONLY)
events.add(mounted)
for number in range(20):
    os.pread(reader, 100, 0)
    with open(on_host, "r+") as file:
        file.write(f"{number:08}" + "+" * (number // 2))
    while "CLOSE_WRITE" not in [event[1] for event in events.read()]:
        pass
    assert os.pread(reader, 100, 0) == open(on_host, "rb").read(), number
"""


def test_an_open_file_shows_the_change_when_the_event_arrives(vm):
    with notifying(vm, "share") as (top, there, _):
        (vm.top / "watcher.py").write_text(pathlib.Path(watching.watcher.__file__).read_text())
        (vm.top / "reader.py").write_text(READ_AT_EACH_EVENT)
        on_host = f"/host/{top.relative_to(vm.top)}"
        vm.guest.run(f"python3 -BS /host/reader.py {there}/file {on_host}/file", seconds=120)
    assert (top / "file").read_text() == "00000019" + "+" * 9


def test_a_working_directory_and_a_mount_follow_a_rename(vm):
    with notifying(vm, "share") as (top, there, _):
        (top / "sub/covered").mkdir()
        assert vm.guest.run(f"""cd {there}/sub
            /busybox mount -t tmpfs nested covered; echo kept >covered/file
            mv /host/{top.relative_to(vm.top)}/{{sub,new}}
            until [[ $(readlink /proc/$$/cwd) == {there}/new ]]; do sleep 0.02; done
            cat {there}/new/covered/file; /busybox umount covered""", seconds=60) == "kept\n"


def test_the_pid_of_a_killed_agent_is_an_ordinary_one(vm):
    with notifying(vm, "share") as (top, there, pid):
        child = int(vm.guest.run(f"cat /proc/{pid}/task/{pid}/children"))
        end(vm, pid, "KILL")
        vm.guest.run(f"""while [[ -e /proc/{child} ]]; do sleep 0.02; done
            echo {child - 1} >/proc/sys/kernel/ns_last_pid
            sh -c 'echo $$ >{there}/pid'""", seconds=60)
    assert int((top / "pid").read_text()) == child


def test_the_agents_group_can_change_nothing_even_with_no_agent(vm):
    top = watching.lay_out(pathlib.Path(tempfile.mkdtemp(dir=vm.top / "share")))
    before = watching.tree_of(top), watching.times_of(top)
    vm.guest.run(f"""cd /mnt/{top.relative_to(vm.top)}
        for command in 'rm file' 'mv file new' 'mkdir new' 'touch file' 'truncate -s 0 file' \\
                'ln file new' 'ln -s file new' 'chmod 0 file' 'sh -c date>file' 'rmdir ../outside'
        do
            stat file ../outside >/dev/null
            setpriv --regid={REPLAY_GID} --clear-groups $command || :
        done""")
    assert (watching.tree_of(top), watching.times_of(top)) == before
    assert_no_harm(vm)


def test_unmounting_is_not_held_up_and_ends_it(vm):
    with notifying(vm, "share") as (top, there, pid):
        vm.guest.run(f"ls {there}")
        for number in range(2000):
            (top / f"f{number}").write_text("new")
        vm.guest.run("/busybox umount /mnt/share")
        try:
            end(vm, pid, "0")
        finally:
            vm.guest.run("/busybox mount -t virtiofs share /mnt/share")
    assert vm.guest.run("cat /tmp/share.log") == "ninepin-notify: raising events in /mnt/share\n"
    assert_no_harm(vm)


def test_refusals_name_their_cause(vm):
    with notifying(vm, "share") as (_, there, _):
        for command, cause in [
                ("ninepin-notify /mnt/share", "another ninepin-notify is running"),
                (f"ninepin-notify {there}", "not the top of the shared directory"),
                ("ninepin-notify /host", "not served by a ninepin-virtiofsd"),
                ("ninepin-notify /mnt/always", "--cache always"),
                ("ninepin-notify /missing", "cannot use /missing: No such file"),
                ("setpriv --reuid=1 ninepin-notify /mnt/share", "takes root")]:
            assert cause in vm.guest.run(command, status=1)
    wait_for(lambda: "no inotify events" in vm.daemons["always"].log(), "the log")


def test_it_is_one_static_file():
    assert "INTERP" not in run("readelf", "--program-headers", program("ninepin-notify")).stdout
    assert "NEEDED" not in run("readelf", "--dynamic", program("ninepin-notify")).stdout
