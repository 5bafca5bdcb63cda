"""cache=fast: what it does without the server, and what it still gets right."""
import contextlib
import fcntl
import os
import subprocess
import threading

import pytest

import wire
from links import SlowLink
from lockstep import awaited_trips
from mounted import CHANGES, PROMPTLY, await_same, barrier, noise, opened, put, snapshot
from ordinary import run_as_ordinary_user
from processes import hand_over, run, wait_for
from relay import Relay
from trouble import stopped

DIRECTORIES, FILES = 5, 200
# An ordinary user's mount has default_permissions anyway.
MODES = ["cache=fast", "cache=fast,default_permissions", "cache=fast,nonotify", "cache=loose"]
FIELDS = "st_ino st_mode st_uid st_gid st_nlink st_size st_mtime_ns st_ctime_ns".split()
GIT = ["git", "-c", "safe.directory=*", "-c", "user.name=N", "-c", "user.email=n@example.org"]


def make_files(top):
    for number in range(FILES):
        (top / f"d{number % DIRECTORIES}").mkdir(parents=True, exist_ok=True)
        (top / f"d{number % DIRECTORIES}/f{number}").write_bytes(noise(3000, number))
    hand_over(top)
    return top


@pytest.fixture
def relay(scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


@pytest.fixture
def far(scratch, serve, cleanup):
    return cleanup.enter_context(SlowLink(scratch, serve(), 0.002))


@pytest.mark.parametrize("options", MODES)
def test_tar_waits_for_no_file(options, relay, mount, scratch, export):
    run("tar", "-cf", scratch / "tar", "-C", make_files(scratch / "tree"), ".")
    trips = awaited_trips(relay, mount(relay, options),
                          f"mkdir new; tar -xf {scratch}/tar --no-same-owner -C new; sync .")
    assert snapshot(export / "new") == snapshot(scratch / "tree")
    assert {path.stat().st_mtime for path in (export / "new").rglob("*")} == {
        int(path.stat().st_mtime) for path in (scratch / "tree").rglob("*")}
    assert trips < 0.2 * FILES


@pytest.mark.parametrize("options", MODES)
def test_grep_and_rm_wait_for_few_files(options, relay, mount, export):
    make_files(export / "tree")
    mounted = mount(relay, options)
    assert awaited_trips(relay, mounted, "! grep -r needle tree") < 0.15 * FILES
    assert awaited_trips(relay, mounted, "! grep -r needle tree") < 0.05 * FILES
    assert snapshot(mounted.path) == snapshot(export)
    assert awaited_trips(relay, mounted, "rm -r tree; sync .") < 0.15 * FILES
    assert os.listdir(export) == []


@pytest.mark.parametrize("options", MODES)
def test_names_that_are_asked_for_one_by_one_come_from_a_listing(options, relay, mount, export):
    """As git status and a compiler ask, without listing anything."""
    make_files(export)
    script = (f"for i in {{0..{FILES - 1}}}; do d=d$((i % {DIRECTORIES})); "
              "test -s $d/f$i; test ! -e $d/g$i; done")
    assert awaited_trips(relay, mount(relay, options), script) < 0.2 * FILES


def test_a_sweep_through_many_directories_waits_for_few(relay, mount, export):
    for number in range(200):
        (export / f"d{number // 5}").mkdir(exist_ok=True)
        (export / f"d{number // 5}/f{number}").write_text("text")
    hand_over(export)
    script = "for i in {0..199}; do test -s d$((i / 5))/f$i; done"
    assert awaited_trips(relay, mount(relay, "cache=fast"), script) < 40


@pytest.mark.parametrize("changer", ["host", "mount"])
def test_a_listing_answers_no_lookup_after_a_change(changer, relay, mount, export):
    make_files(export)
    top = mount(relay, "cache=fast").path
    for name in "f0", "f5", "f10":
        (top / "d0" / name).stat()
    wait_for(lambda: any("Treaddirplus" in kinds for kinds in relay.requests), "the listing")
    changed = {"host": export, "mount": top}[changer] / "d0"
    os.truncate(changed / "f15", 7)
    os.rename(changed / "f20", changed / "moved")
    with opened(top / "lock") as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        assert (top / "d0/f15").stat().st_size == 7
        assert not (top / "d0/f20").exists()
        assert (top / "d0/moved").stat().st_ino == (export / "d0/moved").stat().st_ino


@pytest.mark.parametrize("script", ["for i in {1..200}; do echo $i; done >>log",
                                    "for i in {1..200}; do echo $i >>log; done"])
@pytest.mark.parametrize("options", MODES)
def test_appends_wait_for_no_line(script, options, relay, mount, export):
    (export / "log").write_text("0\n")
    hand_over(export)
    assert awaited_trips(relay, mount(relay, options), f"{script}; sync .") < 25
    assert (export / "log").read_text().split() == list(map(str, range(201)))


def test_cache_auto_waits_for_each_file_but_no_more_than_it_must(relay, mount):
    script = "mkdir new; for i in {1..50}; do echo x >new/$i; test -s new/$i; done"
    assert 2 * 50 <= awaited_trips(relay, mount(relay, "default_permissions"), script) < 3.3 * 50


def test_absent_names_in_a_listed_directory_cost_nothing(serve, mount, export):
    server = serve()
    (export / "there").touch()
    top = mount(server, "cache=fast").path
    assert os.listdir(top) == ["there"]
    top.stat()
    with stopped(server):
        assert not any((top / f"absent{number}").exists() for number in range(100))
    for name in "absent1", "never asked for":
        (export / name).touch()
        wait_for((top / name).exists, "the new name", PROMPTLY)


@pytest.mark.parametrize("change", CHANGES)
def test_the_hosts_changes_show_in_what_was_read(change, far, mount, export):
    (export / "file").write_text("the old text\n")
    hand_over(export)
    top = mount(far, "cache=fast").path
    assert snapshot(top) == snapshot(top) == snapshot(export)
    run("sh", "-c", CHANGES[change], cwd=export)
    await_same(top, export)


def test_a_file_that_changes_after_it_was_fetched_ahead_is_fetched_again(relay, mount, export):
    make_files(export)
    mounted = mount(relay, "cache=fast")
    first, second, *others, unread = os.listdir(mounted.path / "d0")
    for name in first, second:
        (mounted.path / "d0" / name).read_bytes()
    wait_for(lambda: sum("Tread" in kinds for kinds in relay.requests) > len(others), "fetches")
    barrier(mounted.path)
    with opened(export / "d0" / others[0], os.O_WRONLY) as fd:
        os.write(fd, b"new")
    with opened(mounted.path / "lock") as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        for name in others:
            assert (mounted.path / "d0" / name).read_bytes() == (export / "d0" / name).read_bytes()
    mounted.stop()
    assert f"{3000 * (len(others) + 1)} bytes of small files, of which 6000 went" in mounted.log()


@pytest.mark.parametrize("remover", ["mount", "host"])
def test_an_open_file_outlives_its_name(remover, relay, mount, export):
    data = noise(1 << 20)
    (export / "file").write_bytes(data)
    hand_over(export)
    top = mount(relay, "cache=fast").path
    with opened(top / "file", os.O_RDONLY) as fd:
        os.read(fd, 1)
    relay.round_trips()
    with opened(top / "file", os.O_RDONLY) as fd:
        if remover == "host":
            wait_for(lambda: any("Tlopen" in kinds for kinds in relay.requests), "the open")
            barrier(top)
        os.unlink({"mount": top, "host": export}[remover] / "file")
        barrier(top)
        assert os.pread(fd, 1000, 900_000) == data[900_000:901_000]


def take_over(top):
    """Makes a directory in which files are made without waiting from then on."""
    (top / "new").mkdir()
    (top / "new/first").write_text("waited for")
    return top / "new"


@pytest.mark.parametrize("options", ["cache=fast", "cache=fast,default_permissions"])
def test_nothing_invented_is_shown(options, far, mount, export):
    new = take_over(mount(far, options).path)
    for number in range(10):
        with opened(new / f"f{number}") as fd:
            shown = os.fstat(fd)
        (new / f"d{number}").mkdir()
        for status, name in (shown, f"f{number}"), ((new / f"d{number}").stat(), f"d{number}"):
            real = (export / "new" / name).stat()
            assert [getattr(status, field) for field in FIELDS] == [
                getattr(real, field) for field in FIELDS]


def test_changes_arrive_in_their_order(far, mount, export):
    new = take_over(mount(far, "cache=fast").path)
    for number in range(100):
        put(new / f"{number}", noise(50_000))
    (new / "done").touch()
    wait_for((export / "new/done").exists, "the last file")
    assert all((export / f"new/{number}").stat().st_size == 50_000 for number in range(100))


@pytest.mark.parametrize("how", ["SIGTERM", "fusermount3", "umount"])
def test_unmounting_sends_everything(how, far, mount, export, request):
    mounted = mount(far, "cache=fast")
    new = take_over(mounted.path)
    for number in range(300):
        put(new / f"{number}.tmp", b"%d" % number)
        os.rename(new / f"{number}.tmp", new / str(number))
    if how == "fusermount3":
        run("fusermount3", "-u", mounted.path)
        assert mounted.process.wait(30) == 0
    if how == "umount":  # which itself waits
        request.getfixturevalue("root")
        run("umount", mounted.path)
    else:
        mounted.stop()
    assert [(export / f"new/{number}").read_text() for number in range(300)] == list(
        map(str, range(300)))
    if how == "umount":
        assert mounted.process.wait(30) == 0


def count_up(directory, take, give_up, times, failures):
    for _ in range(times):
        while True:
            with contextlib.suppress(FileExistsError):
                take(directory)
                break
        try:
            count = int((directory / "count").read_text())
            with opened(directory / "count", os.O_WRONLY | os.O_TRUNC) as fd:
                os.write(fd, b"%d" % (count + 1))
        except (OSError, ValueError) as error:
            failures.append(error)
        give_up(directory)
        threading.Event().wait(0.005)


LOCKS = {
    "O_EXCL": (lambda top: os.close(os.open(top / "mutex", os.O_CREAT | os.O_EXCL)),
               lambda top: (top / "mutex").unlink()),
    "mkdir": (lambda top: (top / "mutex").mkdir(), lambda top: (top / "mutex").rmdir()),
}


@pytest.mark.parametrize("kind", LOCKS)
def test_a_name_serves_as_a_lock_between_the_host_and_the_mount(kind, far, mount, export):
    (export / "count").write_text("0")
    hand_over(export)
    top, failures = mount(far, "cache=fast").path, []
    threads = [threading.Thread(target=count_up, args=(side, *LOCKS[kind], times, failures))
               for side, times in ((top, 40), (export, 100))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    barrier(top)
    assert (failures, (export / "count").read_text()) == ([], "140")


def test_git_locks_exclude_even_in_a_repository_that_the_mount_has_just_made(relay, mount, export):
    top = mount(relay, "cache=fast").path
    run(*GIT, "init", "-q", top / "repository")
    (top / "repository/file").write_text("text")
    run(*GIT, "-C", top / "repository", "add", "file")
    barrier(top)
    relay.holds_reports = True
    (export / "repository/.git/index.lock").write_text("the host's")
    try:
        result = run(*GIT, "-C", top / "repository", "add", "file", status=128)
    finally:
        relay.holds_reports = False
        relay.release()
    assert "index.lock': File exists" in result.stderr
    assert (export / "repository/.git/index.lock").read_text() == "the host's"


def test_git_on_both_sides_loses_no_update(far, mount, export):
    top = mount(far, "cache=fast").path
    run(*GIT, "init", "-q", "--shared=0777", top / "repository")
    barrier(top)
    script = ('for i in {1..15}; do until "$@" config --add "test.$0" $i 2>/dev/null; '
              'do :; done; done')
    writers = [subprocess.Popen(["bash", "-c", script, name, *GIT, "-C", side / "repository"])
               for name, side in (("mount", top), ("host", export))]
    assert [writer.wait() for writer in writers] == [0, 0]
    barrier(top)
    for name in "mount", "host":
        values = run(*GIT, "-C", export / "repository", "config", "--get-all", f"test.{name}")
        assert values.stdout.split() == list(map(str, range(1, 16)))


def without_order(frame):
    message = wire.decode(frame) if frame[4] == wire.MESSAGES["resume"][0] + 1 else None
    return frame if not message else wire.encode(
        "Rresume", message.tag, message.flags, message.predecessor, message.time,
        message.features & ~wire.ORDER, message.secret, message.boot_id)


@pytest.mark.parametrize("peer", ["without Tordered", "dialect 1", "diod"])
def test_with_another_server_it_falls_back_and_says_so(peer, relay, mount, export, request):
    if peer == "dialect 1":
        relay.offer = wire.DIALECT
    relay.alter = without_order
    mounted = mount(request.getfixturevalue("diod") if peer == "diod" else relay, "cache=fast")
    new = take_over(mounted.path)
    for number in range(5):
        (new / str(number)).write_text("text")
        assert (export / f"new/{number}").read_text() == "text"
    assert "falling back to cache=auto" in mounted.log()


def test_as_an_ordinary_user(scratch):
    run_as_ordinary_user(scratch, *(f"test_mount_fast.py::test_{name}" for name in [
        "tar_waits_for_no_file[cache=fast]", "grep_and_rm_wait_for_few_files[cache=fast]",
        "nothing_invented_is_shown[cache=fast]", "unmounting_sends_everything[fusermount3]",
        "git_on_both_sides_loses_no_update"]))
