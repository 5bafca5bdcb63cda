"""Tsyncfs, on disks whose images show what has been written out."""
import errno
import os

import pytest

import wire
from host_files import add_disk, add_disk_image, bind_read_only, mount_on, unmounts
from processes import hand_over, wait_for
from talk import ROOT, WRITE, Talk, as_user, errno_of
from trouble import MIB, Faulty, await_nothing_left, descriptors, mount_tmpfs, stopped

pytestmark = pytest.mark.usefixtures("root")


def join(server):
    client = Talk(server, wire.DIALECT_2)
    client.resume(ROOT, wire.FEATURES)
    return client


def write_and_close(client, path, size=4096):
    data, fid = os.urandom(size), client.create(path)
    client.write(fid, 0, data)
    client.clunk(fid)
    return data


@pytest.mark.parametrize("prefix", [(), as_user(65534)], ids=["root", "unprivileged"])
def test_closed_files_reach_every_disk(prefix, serve, scratch, export, cleanup):
    places = {"outer": export, "inner": export / "a b/c/inner", "nested": export / "a b/c/inner/n"}
    for name, place in places.items():
        place.mkdir(parents=True, exist_ok=True)
        add_disk_image(cleanup, scratch / name, place)
    server = serve(prefix=prefix)
    before = descriptors(server)
    with join(server) as client:
        written = {name: write_and_close(client, str((place / "f").relative_to(export)))
                   for name, place in places.items()}
        client.syncfs(ROOT)
        assert [name for name, data in written.items()
                if data not in (scratch / name).read_bytes()] == []
        wait_for(lambda: unmounts(places["nested"]), "the server to let go of the mount")
    await_nothing_left(server, before)


def test_a_file_that_is_a_mount_point_is_synced(serve, scratch, export, cleanup):
    disk = add_disk_image(cleanup, scratch / "image", scratch / "disk")
    for directory in disk, export:
        (directory / "f").touch()
    hand_over(disk)
    mount_on(cleanup, export / "f", "--bind", disk / "f")
    with join(serve()) as client:
        data = os.urandom(4096)
        client.write(client.open("f", WRITE), 0, data)
        client.syncfs(ROOT)
        assert data in (scratch / "image").read_bytes()


def test_a_failing_disk_is_reported_and_the_others_are_synced(serve, scratch, export, cleanup):
    (scratch / "small").mkdir()
    mount_tmpfs(cleanup, scratch / "small", "512k")
    add_disk_image(cleanup, scratch / "small/image", export / "bad", "-O", "^has_journal")
    add_disk_image(cleanup, scratch / "image", export / "good")
    with join(serve()) as client:
        write_and_close(client, "bad/f", MIB)
        data = write_and_close(client, "good/f")
        assert errno_of(client.syncfs, ROOT) in (errno.EIO, errno.ENOSPC)
        assert data in (scratch / "image").read_bytes()
        client.syncfs(client.find("good"))


def test_it_needs_no_permission_and_passes_over_covered_mounts(serve, export, cleanup):
    (export / "covered").mkdir()
    add_disk(cleanup, export / "covered/below")
    add_disk(cleanup, export / "covered")
    (export / "link").symlink_to("covered")
    (export / "private").mkdir(0o700)
    with join(serve()) as client:
        client.syncfs(ROOT)
        assert errno_of(client.open, "private") == errno.EACCES
        client.syncfs(client.find("private"))
        assert errno_of(client.syncfs, client.find("link")) == errno.EINVAL


def test_a_hung_mount_holds_up_only_a_syncfs_that_covers_it(serve, scratch, export, cleanup):
    faulty = cleanup.enter_context(Faulty(scratch, export / "dead"))
    (export / "de").mkdir()
    bind_read_only(cleanup, export / "dead", export / "de/read-only")
    with join(serve()) as client:
        with stopped(faulty):
            for tag in range(1, 41):
                client.send("Tsyncfs", tag, ROOT)
            client.syncfs(client.find("de"))
        assert {client.receive().kind for _ in range(40)} == {"Rsyncfs"}
