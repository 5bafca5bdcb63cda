"""A reload applies the whole file, and exports whose directories come and go."""
import errno
import os
import socket
import types

import pytest

import wire
from processes import SANDBOX_FLAGS, Daemon, free_port, hand_over, program, run, wait_for
from succession import move_on
from talk import BOTH, ROOT, Talk, errno_of
from trouble import WRITE_LOCK, Faulty, await_log, is_unlocked, stopped, watches

UNWATCHED, OVERFLOW = 0x10, 0x20


class Configured(Daemon):
    """ninepind with nothing but a configuration file. It always listens on `address`."""

    def __init__(self, scratch, text, prefix=(), **options):
        super().__init__(scratch)
        self.address, self.config = f"unix:{self.home}/socket", self.home / "conf"
        self.command = [*prefix, program("ninepind"), *SANDBOX_FLAGS, "--config", self.config]
        self.options = options
        self.write(text)

    def write(self, text):
        self.config.write_text(f"listen = {self.address}\n{text}")

    def start(self):
        self.launch(self.command, lambda: "ninepind: ready\n" in self.log(), **self.options)

    def reload(self, text, status=0):
        self.write(text)
        run(program("ninepind"), "--reload", self.pid, status=status)


@pytest.fixture
def configured(scratch, cleanup):
    return lambda text, **options: cleanup.enter_context(Configured(scratch, text, **options))


@pytest.fixture
def share(scratch):
    """share("a") makes a directory with a file f, and returns the lines that export it."""
    def make(name):
        (scratch / name).mkdir()
        (scratch / name / "f").write_text(name)
        hand_over(scratch / name)
        return f"[export {name}]\npath = {scratch / name}\n"
    return make


def content(server, aname):
    with Talk(server, aname=aname) as client:
        return client.read(client.open("f"), 0, 99).data.decode()


def at(address):
    return types.SimpleNamespace(address=address)


def test_exports_are_added_and_removed(configured, share, scratch):
    kept, old, new = share("kept"), share("old"), share("new")
    server = configured(kept + old)
    with Talk(server, wire.DIALECT, aname="old") as client:
        opened = client.open("f", BOTH)
        client.lock(opened, WRITE_LOCK, 0, 0, 1, 1)
        client.watch(ROOT, 1)
        client.attach(100, wire.NOFID, "", "kept", os.geteuid())
        server.reload(kept + new)
        assert errno_of(client.write, opened, 0, b"x") == errno.ESTALE
        assert errno_of(client.find, "f") == errno.ESTALE
        assert errno_of(Talk, server, aname="old") == errno.ENOENT
        assert content(server, "new") == "new"
        assert wire.records(wire.CHANGE, client.changes(8192).data)[0].what == OVERFLOW
        wait_for(lambda: is_unlocked(scratch / "old/f"), "the lock to go")
        # Its fids stay stale when it comes back, and their numbers are free after a clunk.
        server.reload(kept + old)
        assert errno_of(client.write, opened, 0, b"x") == errno.ESTALE
        assert errno_of(client.clunk, opened) == errno.ESTALE
        client.walk(100, opened, ["f"])
        assert client.getattr(opened).size == len("kept")
    assert (scratch / "old/f").read_text() == "old"
    assert f"no longer serving {scratch}/old as old" in server.log()
    assert server.log().count(f"ninepind: serving {scratch}/kept") == 1


def test_a_removed_export_can_be_unmounted(root, configured, share, scratch, cleanup):
    kept, disk = share("kept"), share("disk")
    run("mount", "-t", "tmpfs", "none", scratch / "disk")
    cleanup.callback(run, "umount", "--lazy", scratch / "disk", status=None)
    server = configured(kept + disk)
    with Talk(server, aname="disk") as client:
        client.create("f")
        client.open("")
        server.reload(kept)
        wait_for(lambda: run("umount", scratch / "disk", status=None).returncode == 0, "umount")


def test_a_dead_export_stops_no_reload_and_can_be_removed(configured, share, scratch, cleanup):
    kept, faulty = share("kept"), cleanup.enter_context(Faulty(scratch, scratch / "dead"))
    (faulty.store / "f").write_text("data")
    both = f"{kept}[export dead]\npath = {faulty.path}\n"
    server = configured(both)
    with Talk(server, aname="dead") as client:
        fid = client.open("f")
        with stopped(faulty):
            server.reload(both)
            server.reload(kept)
            assert errno_of(client.read, fid, 0, 9) == errno.ESTALE
            assert content(server, "kept") == "kept"


def test_more_exports_than_the_soft_limit_on_descriptors(configured, share):
    text = "".join(share(f"e{number}") for number in range(300))
    server = configured(text, prefix=["prlimit", "--nofile=64:2048"])
    server.reload(text)
    assert content(server, "e299") == "e299"


def test_rules_that_need_other_capabilities(root, configured, share, scratch):
    text = share("a")
    server = configured(text)
    with Talk(server) as client:
        server.reload(text + "no-root-squash\n")
        client.create("as-root")
        server.reload(text + "map-owners\n")
        client.create("mapped")
    assert (scratch / "a/as-root").stat().st_uid == 0
    assert os.getxattr(scratch / "a/mapped", "user.virtfs.uid") == bytes(4)


def test_a_lower_limit_takes_nothing_away(configured, share):
    text = share("a")
    server = configured(text)
    with Talk(server) as client:
        fids = [client.open("f") for _ in range(5)]
        server.reload("max-open-files = 2\n" + text)
        assert [client.read(fid, 0, 9).data for fid in fids] == [b"a"] * 5
        assert errno_of(client.open, "f") == errno.EMFILE


def test_listeners_are_added_and_removed(configured, share, scratch):
    text, tcp = share("a"), f"127.0.0.1:{free_port()}"
    server = configured(f"listen = {scratch}/old\n{text}")
    with Talk(at(f"{scratch}/old")) as client:
        server.reload(f"listen = {tcp}\nlisten = {scratch}/new\n{text}")
        assert client.stat("f").size == 1
    assert content(at(tcp), "a") == content(at(f"{scratch}/new"), "a") == content(server, "a")
    assert not (scratch / "old").exists()
    server.reload(text)
    wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", int(tcp[10:]))), "the port to close")
    assert f"no longer accepting on {tcp}" in server.log()
    server.reload(f"listen = {scratch}/last\n{text}")
    server.stop()
    assert not (scratch / "last").exists() and not (server.home / "socket").exists()


def test_a_port_moves_to_a_wider_address(root, configured, share):
    text = share("a") + "allow = 10.0.0.0/8\n"
    server = configured(f"listen = 127.0.0.1:564\n{text}", prefix=[
        "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"])
    inside = ["nsenter", f"--net=/proc/{server.pid}/ns/net"]
    server.write(f"listen = 0.0.0.0:564\n{text}")
    run(*inside, program("ninepind"), "--reload", server.pid)
    assert run(*inside, program("ninepin"), "cat", "127.0.0.2:564", "f").stdout == "a"


@pytest.mark.parametrize("mistake, words", [
    ("max-fids = many\n", "expected a whole number"),
    ("listen = {taken}\n", "Address already in use"),
    ("[export b]\npath = /dev/null\n", "Not a directory"),
])
def test_a_reload_that_fails_changes_nothing(configured, share, scratch, cleanup, mistake, words):
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
    text = share("a")
    server = configured(text)
    with Talk(server) as client:
        server.reload(f"listen = {scratch}/new\n" + mistake.format(taken="%s:%d" % taken) + text +
                      "read-only\n", status=1)
        client.create("still-writable")
    assert words in server.log() and "not reloaded" in server.log()
    assert not (scratch / "new").exists() and content(server, "a") == "a"


def test_systemds_socket_is_served_beside_the_files(configured, share, cleanup):
    passed = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    text, address = share("a"), "%s:%d" % passed.getsockname()
    server = configured(f"listen = {address}\n{text}", stdin=passed,
                        prefix=["sh", "-c", 'LISTEN_PID=$$ exec "$@" 3<&0 </dev/null', "sh"],
                        env={**os.environ, "LISTEN_FDS": "1"})
    passed.close()
    assert content(server, "a") == content(at(address), "a") == "a"
    server.reload(text)
    assert content(server, "a") == content(at(address), "a") == "a"


def await_content(server, aname, expected):
    def is_served():
        try:
            return content(server, aname) == expected
        except FileNotFoundError:
            return False
    wait_for(is_served, "the directory to be served")


def test_a_directory_that_is_missing_at_start_is_served_when_it_comes(configured, share, scratch):
    server = configured(share("a") + f"[export late]\npath = {scratch}/deep//down/\n")
    assert f"{scratch}/deep//down/ is missing" in server.log()
    assert errno_of(Talk, server, aname="late") == errno.ENOENT
    assert "check the path" in run(program("ninepind"), "--check", "--config", server.config,
                                   status=1).stderr
    with Talk(server, aname="a") as client:
        share("down")
        (scratch / "deep").mkdir()
        (scratch / "down").rename(scratch / "deep/down")
        await_content(server, "late", "down")
        assert client.stat("f").size == 1


def remove(directory):
    (directory / "f").unlink()
    directory.rmdir()


def test_a_directory_that_is_made_again_is_served_under_the_running_file(configured, share,
                                                                         scratch):
    server = configured(share("a"))
    server.write("a half-finished edit")
    for name in "bc":
        remove(scratch / "a")
        share(name)
        (scratch / name).rename(scratch / "a")
        await_content(server, "a", name)


def test_a_client_of_the_old_directory_gets_the_new_one(serve, share, scratch):
    share("a"), share("b")
    server = serve(exports=[scratch / "a"])
    with Talk(server, wire.DIALECT) as client:
        opened = client.open("f")
        remove(scratch / "a")
        client.watch(ROOT, 7)
        await_log(server, f"{scratch}/a has been removed")
        (scratch / "b").rename(scratch / "a")
        await_log(server, "handed over")
        assert client.read(client.open("f"), 0, 9).data == b"b"
        assert client.read(opened, 0, 9).data == b"a"
        changes = wire.records(wire.CHANGE, client.changes(8192).data)
        assert [(change.cookie, change.what) for change in changes] == [(0, OVERFLOW),
                                                                        (7, UNWATCHED)]
        assert watches(server) == 0


def test_a_moved_directory_is_served_until_it_is_removed(serve, share, scratch):
    share("a"), share("b")
    server = serve(exports=[scratch / "a"])
    (scratch / "attic").mkdir()
    (scratch / "a").rename(scratch / "attic/a")
    (scratch / "b").rename(scratch / "a")
    move_on(server)
    assert content(server, "") == "a"
    remove(scratch / "attic/a")
    await_content(server, "", "b")


@pytest.mark.parametrize("linked", ["up/a", "up"])
@pytest.mark.parametrize("was_there", [True, False])
def test_a_link_in_its_place_is_never_followed(configured, share, scratch, linked, was_there):
    share("a")
    (scratch / "up/a").mkdir(parents=True) if was_there else (scratch / "up").mkdir()
    hand_over(scratch / "up")
    text = f"[export a]\npath = {scratch}/up/a\n"
    server = configured(text)
    run("rm", "-rf", scratch / linked)
    (scratch / linked).symlink_to(scratch / "a" if linked == "up/a" else scratch)
    await_log(server, "no link is followed")
    server.reload(text)
    assert errno_of(content, server, "a") == errno.ENOENT


@pytest.mark.parametrize("was_there", [True, False])
def test_another_users_directory_is_not_served(root, configured, share, scratch, was_there):
    (scratch / "tmp").mkdir()
    (scratch / "tmp").chmod(0o1777)
    if was_there:
        (scratch / "tmp/a").mkdir()
    text = f"[export a]\npath = {scratch}/tmp/a\n"
    server = configured(text)
    share("theirs")
    os.chown(scratch / "theirs", 4001, 4001)
    (scratch / "theirs").rename(scratch / "tmp/a")
    await_log(server, "it has another owner")
    server.reload(text)
    assert errno_of(content, server, "a") == errno.ENOENT
    os.chown(scratch / "tmp/a", 0, 0)
    await_content(server, "a", "theirs")
