"""What the mount asks the server, what it keeps, and what it fetches ahead."""
import contextlib
import ctypes
import errno
import json
import mmap
import os
import pathlib
import time

import pytest

import talk
import wire
from mounted import (ACL, CHANGES, LIBC, PROMPTLY, background, checked, evicted_pages, fails_with,
                     make_tree, noise, opened, python, reported)
from processes import hand_over, program, run, wait_for
from relay import Relay
from trouble import watches

SETTLED = 1 << 62


@pytest.fixture
def relay(scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


@pytest.mark.parametrize("option", ["cache=auto", "cache=none", "nodialect"])
def test_an_open_reads_what_was_closed_before_it(option, serve, export, mount):
    top = mount(serve(), option).path
    for number in range(60):
        data = noise([10, 10, 5000, 200_000][number // 3 % 4], number)
        if number % 3:
            (export / "file").write_bytes(data)
        else:
            (export / "new").write_bytes(data)
            (export / "new").rename(export / "file")
        assert (top / "file").read_bytes() == data


def test_an_open_never_fails_while_the_file_is_being_replaced(serve, export, mount):
    (export / "file").write_text("0" * 9)
    top = mount(serve()).path
    script = ("import itertools, os, pathlib, sys; os.chdir(sys.argv[1])\n"
              "for n in itertools.count(1):\n"
              "    pathlib.Path('new').write_text(f'{n:09}'); os.rename('new', 'file')")
    seen = [0]
    with background(*python(script, export)):
        while len(set(seen)) < 100:
            seen.append(int((top / "file").read_text()))
    assert seen == sorted(seen)


def test_ls_learns_which_files_have_an_acl_and_hears_of_a_new_one(relay, serve, export, mount):
    make_tree(export, 3, 20)
    os.setxattr(export / "d1/f7", "system.posix_acl_access", ACL)
    top = mount(relay).path

    def marks(side):
        return sorted(line.split()[0] + line.split()[-1]
                      for line in run("ls", "-lR", cwd=side).stdout.splitlines() if "rw" in line)
    assert marks(top) == marks(export) and "-rw-r-----+f7" in marks(top)
    with reported(relay, lambda: marks(top) == marks(export), "the new ACLs"):
        os.setxattr(export / "d2/f3", "system.posix_acl_access", ACL)
        os.setxattr(export / "d0", "system.posix_acl_default", ACL)
    without = mount(serve(), "noacl").path
    os.setxattr(without / "d1/f7", "user.colour", b"red")
    assert "+" not in "".join(marks(without)) and os.listxattr(without / "d1/f7") == ["user.colour"]


def test_ls_asks_the_server_for_no_acl_that_is_absent(relay, export, mount):
    make_tree(export, 3, 20)
    os.setxattr(export / "d1/f7", "system.posix_acl_access", ACL)
    os.setxattr(export / "d2", "system.posix_acl_default", ACL)
    top = mount(relay).path
    assert run("ls", "-lR", cwd=top).stdout == run("ls", "-lR", cwd=export).stdout
    assert 2 <= sum("Txattrwalk" in kinds for kinds in relay.round_trips()) <= 8


def test_lists_of_extended_attributes_come_with_the_listing_or_are_kept(root, relay, export, mount):
    make_tree(export, 1, 20)
    os.setxattr(export / "d0/f1", "user.colour", b"red")
    os.setxattr(export / "d0/f2", "security.selinux", b"system_u:object_r:tmp_t:s0")
    top = mount(relay).path

    def lists(side):
        return {name: os.listxattr(side / "d0" / name, follow_symlinks=False)
                for name in os.listdir(side / "d0")}
    assert lists(top) == lists(export) == lists(top)
    assert sum("Txattrwalk" in kinds for kinds in relay.round_trips()) == 1
    with reported(relay, lambda: lists(top) == lists(export), "the new lists"):
        os.removexattr(export / "d0/f1", "user.colour")
        os.setxattr(export / "d0/f3", "user.colour", b"blue")
    os.setxattr(top / "d0/f4", "user.colour", b"green")
    assert os.listxattr(top / "d0/f4") == ["user.colour"]


def listings_fetched(relay):
    return sum("Treaddirplus" in kinds for kinds in relay.requests)


def test_listings_are_fetched_ahead_only_of_a_program_that_descends(relay, export, mount):
    make_tree(export, 30, 2)
    top = mount(relay).path
    names = os.listdir(top)
    run("ls", top / names[29])
    run("ls", top / names[28])
    assert listings_fetched(relay) == 3
    os.listdir(top / names[0])
    wait_for(lambda: listings_fetched(relay) == 12, "eight more listings")
    relay.requests.clear()
    assert run("ls", top / names[1]).stdout.split() == ["f0", "f1", "link"]
    assert listings_fetched(relay) == 0


def test_listings_are_fetched_ahead_of_a_walk_that_starts_at_the_end(relay, export, mount):
    make_tree(export, 30, 2)
    top = mount(relay).path
    os.listdir(top / os.listdir(top)[-1])
    wait_for(lambda: listings_fetched(relay) == 10, "eight more listings")


@pytest.mark.parametrize("where", ["host", "this mount"])
def test_a_listing_that_was_fetched_ahead_is_dropped_with_a_change(where, relay, export, mount):
    for name in "first", *CHANGES, "last":
        (export / name).mkdir()
        (export / name / "file").write_text("old text")
    hand_over(export)
    top = mount(relay).path
    names = os.listdir(top)
    os.listdir(top / names[0])
    wait_for(lambda: listings_fetched(relay) == 10, "the listings")
    for name in set(names[1:]) & set(CHANGES):
        def is_shown():
            return run("ls", "-l", top / name).stdout == run("ls", "-l", export / name).stdout
        needs_report = where == "host" and name in names[1:9]  # those that were fetched ahead
        with reported(relay, is_shown, name) if needs_report else contextlib.nullcontext():
            run("sh", "-ec", CHANGES[name], cwd=(export if where == "host" else top) / name)
        assert is_shown()


def fetch_ahead(relay, top, prefix=()):
    """Walks into the first of two directories. Returns the other, whose listing is then at hand."""
    script = ("import os, sys; os.chdir(sys.argv[1]); first, second = os.listdir()\n"
              "os.listdir(first); print(second)")
    name = run(*python(script, top, prefix=prefix)).stdout.strip()
    wait_for(lambda: listings_fetched(relay) == 3, "the listings")
    assert not (top / "absent").exists()  # its reply follows the listing's
    return name


def test_a_listing_that_was_fetched_ahead_does_not_undo_an_open(relay, scratch, export, mount):
    make_tree(export, 2, 1)
    for name in "d0", "d1":
        os.link(export / name / "f0", scratch / name)  # changes made through it go unreported
    hand_over(export)
    top = mount(relay).path
    name = fetch_ahead(relay, top)
    (scratch / name).write_text("closed before the open")
    with opened(top / name / "f0", os.O_RDONLY) as fd:
        assert sorted(os.listdir(top / name)) == ["f0", "link"]
        assert (os.fstat(fd).st_size, os.read(fd, 99)) == (22, b"closed before the open")


@pytest.mark.parametrize("option", ["cache=auto", "cache=loose"])
def test_a_listing_that_was_fetched_ahead_does_not_undo_a_write_to_a_forgotten_file(
        option, relay, export, mount):
    make_tree(export, 2, 1)
    os.link(export / "d0/f0", export / "d1/other")
    os.link(export / "d1/f0", export / "d0/other")
    hand_over(export)
    top = mount(relay, option).path
    name = fetch_ahead(relay, top)
    link = top / {"d0": "d1", "d1": "d0"}[name] / "other"
    link.write_text("text")
    link.unlink()  # the kernel forgets a file with the last name that it knows
    assert not (top / "missing").exists()
    assert sorted(os.listdir(top / name)) == ["f0", "link", "other"]
    status = (top / name / "f0").stat()
    assert (status.st_size, status.st_nlink) == (4, 1)


def test_a_listing_is_fetched_ahead_for_one_user_only(root, scratch, serve, export, mount, cleanup):
    make_tree(export, 2, 1)
    for name in "d0", "d1":
        os.chown(export / name, 4001, 4001)
        (export / name).chmod(0o700)
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top = mount(relay, "allow_other").path
    name = fetch_ahead(relay, top, talk.as_user(4001))
    with fails_with(errno.EACCES):
        os.listdir(top / name)
    assert run(*talk.as_user(4001), "ls", top / name).stdout.split() == ["f0", "link"]


def test_an_acl_shows_no_later_than_the_attributes_that_it_changed(serve, scratch, export, mount):
    (export / "file").touch(0o600)
    os.link(export / "file", scratch / "link")  # changes made through it go unreported
    hand_over(export)
    top = mount(serve()).path
    assert os.listdir(top) == ["file"]
    os.setxattr(scratch / "link", "system.posix_acl_access", ACL)
    with opened(top / "file", os.O_RDONLY) as fd:
        assert os.fstat(fd).st_mode == 0o100640
        assert os.getxattr(fd, "system.posix_acl_access") == ACL


def test_data_read_ahead_is_dropped_with_a_change(relay, export, mount):
    (export / "file").write_bytes(bytes(8 << 20))
    hand_over(export)
    with opened(mount(relay).path / "file") as fd, opened(export / "file") as host:
        for _ in range(8):
            os.read(fd, 1 << 17)
        os.pwrite(fd, b"ours", 2 << 20)
        assert os.pread(fd, 4, 2 << 20) == b"ours"
        for _ in range(8):
            os.read(fd, 1 << 17)
        with reported(relay, lambda: os.pread(fd, 4, 3 << 20) == b"host", "the change"):
            os.pwrite(host, b"host", 3 << 20)


def test_other_servers_fall_back_to_short_timeouts(diod, export, mount):
    top = mount(diod).path
    assert not (top / "new").exists() and not os.listdir(top)
    (export / "new").touch()
    wait_for(lambda: (top / "new").exists() and os.listdir(top), "the file", PROMPTLY)


def test_a_lookup_a_create_and_a_small_read_are_one_round_trip_each(relay, export, mount, cleanup):
    (export / "small").write_text("text")
    top = mount(relay).path
    os.listdir(top)
    cleanup.enter_context(opened(top / "small", os.O_PATH))  # or the kernel might evict it
    relay.round_trips()
    assert (top / "small").read_text() == "text"
    assert relay.round_trips() == [["Twalk", "Tgetattr", "Tlopen", "Tread"]]
    assert not (top / "new").exists() and not (top / "new").exists()
    assert relay.round_trips() == [["Twalk", "Tgetattr"]]
    os.close(os.open(top / "new", os.O_WRONLY | os.O_CREAT))
    assert [kinds[:3] for kinds in relay.round_trips()] == [["Twalk", "Tlcreate", "Tgetattr"]]


@contextlib.contextmanager
def locked_in_memory(path):
    """Some kernels evict idle pages with memory to spare. Invalidation still drops these."""
    with opened(path) as fd, mmap.mmap(fd, 0) as pages:
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        checked(LIBC.mlock(ctypes.c_void_p(start), len(pages)))
        yield


def test_pages_are_kept_across_opens_until_the_file_changes(relay, export, mount):
    (export / "file").write_bytes(noise(1 << 20))
    hand_over(export)
    with talk.Talk(relay.server, wire.DIALECT) as client:
        wait_for(lambda: client.stat("file").valid & SETTLED, "the host's clock to pass its ctime")
    path = mount(relay).path / "file"

    def reads():
        assert path.read_bytes() == (export / "file").read_bytes()
        return sum("Tread" in kinds for kinds in relay.round_trips())
    with locked_in_memory(path):
        assert reads() > 0
        assert reads() == 0
        (export / "file").write_bytes(noise(1 << 20, 2))
        assert reads() > 0


def test_cache_none_always_asks_and_cache_loose_never(relay, export, mount):
    (export / "file").touch()
    for mode, asks in ("none", True), ("loose", False):
        mounted = mount(relay, f"cache={mode}")
        with opened(mounted.path / "file", os.O_PATH):
            old = (mounted.path / "file").stat().st_size
            relay.round_trips()
            (export / "file").write_text(mode)
            assert (mounted.path / "file").stat().st_size == (len(mode) if asks else old)
            assert bool(relay.round_trips()) == asks
        mounted.stop()


@pytest.mark.unsanitized
def test_a_second_find_sends_nothing(relay, export, mount):
    make_tree(export, 100, 99)
    top = mount(relay).path
    first = run("find", top, "-ls").stdout
    assert len(first.splitlines()) == 10_101
    assert len(relay.round_trips()) < 1000  # a few for each directory, none for a file
    time.sleep(5)  # the requirement itself: well past any short timeout
    paths = [line.split()[10] for line in first.splitlines()]
    assert run("find", *paths, "-maxdepth", "0", "-ls").stdout == first
    assert relay.round_trips() == []
    for directory in top, *(top / name for name in os.listdir(export)):
        # Some kernels evict idle pages with memory to spare, and must then ask for them.
        if evicted_pages(directory):
            os.listdir(directory)
            relay.round_trips()
        assert len(os.listdir(directory)) == 100
        assert relay.round_trips() == []


@pytest.mark.parametrize("mode", ["auto", "none"])
def test_a_replaced_link_has_its_new_target(mode, relay, export, mount):
    top = mount(relay, f"cache={mode}").path
    assert not (top / "link").is_symlink()
    for target in "one", "two", "three":
        def is_shown():
            return (top / "link").is_symlink() and os.readlink(top / "link") == target
        with reported(relay, is_shown, target) if mode == "auto" else contextlib.nullcontext():
            (export / "new").symlink_to(target)
            (export / "new").rename(export / "link")
        assert is_shown()


def test_our_own_changes_do_not_cut_off_a_working_directory(serve, export, mount):
    top = mount(serve()).path
    script = ("mkdir a; cd a; mv ../a ../b; touch f; ls .. >/dev/null; : >$1/mark\n"
              "until [ -e ../mark ]; do :; done; /bin/pwd")
    assert run("sh", "-ec", script, "-", export, cwd=top).stdout == f"{top}/b\n"


def test_two_mounts_append_without_loss(serve, export, mount):
    server = serve()
    (export / "log").touch()
    hand_over(export)
    script = ("import os, sys; fd = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)\n"
              "for n in range(500): os.write(fd, f'{sys.argv[2]} {n} {\"x\" * 300}\\n'.encode())")
    first, second = mount(server).path, mount(server).path
    with background(*python(script, first / "log", "a")) as other:
        run(*python(script, second / "log", "b"))
        assert other.wait() == 0
    assert sorted((export / "log").read_text().splitlines()) == \
        sorted(f"{who} {n} {'x' * 300}" for who in "ab" for n in range(500))


def resident(daemon):
    return int(pathlib.Path(f"/proc/{daemon.pid}/statm").read_text().split()[1]) * 4096


@pytest.mark.unsanitized
def test_memory_fids_and_watches_follow_the_kernel(root, serve, export, mount, cleanup):
    run("mount", "-t", "tmpfs", "large", export)
    cleanup.callback(run, "umount", "-l", export)
    make_tree(export, 100, 400)
    server = serve()
    mounted = mount(server)

    def fids():
        with talk.Talk(server, wire.DIALECT) as client:
            return max(peer["fids"] for peer in json.loads(client.status(60000).data)["clients"])
    idle = resident(mounted)
    run("find", mounted.path, "-size", "+1")
    grown = resident(mounted) - idle
    assert watches(server) > 100 and fids() > 100 and grown > 8 << 20

    def released():
        # Remounting drops this mount's unused names, and nobody else's.
        run(program("ninepin-mount"), server.address, mounted.path, "-o", "remount")
        return watches(server) <= 1 and fids() <= 2 and resident(mounted) - idle < grown / 3
    wait_for(released, "the release")
