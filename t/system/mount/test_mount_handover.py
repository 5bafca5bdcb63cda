"""A mount that cannot reconnect, on a server that hands over."""
import errno
import os

import pytest

from mounted import fails_with
from processes import hand_over, wait_for
from succession import Fragile, OnHost, move_on, work_through_hand_overs
from trouble import await_log


@pytest.mark.unsanitized
def test_programs_work_through_hand_overs(root, scratch, export, cleanup, mount):
    (export / "work").mkdir()
    server = cleanup.enter_context(Fragile(scratch, export, squash_root=False))
    mounted = mount(server, "noreconnect")
    work_through_hand_overs(OnHost(mounted, export), server, scratch)


def test_the_hosts_changes_still_show(serve, mount, export):
    (export / "f").write_text("old")
    server = serve()
    mounted = mount(server, "noreconnect")
    assert (mounted.path / "f").stat().st_size == 3
    move_on(server)
    (export / "f").write_text("longer")
    wait_for(lambda: (mounted.path / "f").stat().st_size == 6, "the report", 5)


def test_a_new_id_map_shows_in_what_the_mount_has_cached(root, serve, mount, scratch, export):
    (export / "f").touch()
    os.chown(export / "f", 4001, 4001)
    config, text = scratch / "conf", f"[export a]\npath = {export}\n"
    config.write_text(text)
    server = serve("--config", config, exports=[])
    mounted = mount(server, "noreconnect")
    assert (mounted.path / "f").stat().st_uid == 4001
    config.write_text(text + "map-uid = 4002:4001\n")
    server.replace("--reload")
    wait_for(lambda: (mounted.path / "f").stat().st_uid == 4002, "the new owner", 5)


def test_a_mount_follows_an_export_that_is_made_again(serve, mount, scratch, export):
    (export / "old").write_text("old")
    server = serve()
    mounted = mount(server, "noreconnect")
    assert os.listdir(mounted.path) == ["old"]
    with open(mounted.path / "old") as kept:
        (scratch / "new").mkdir()
        (scratch / "new/f").write_text("new")
        hand_over(scratch / "new")
        (export / "old").unlink()
        (scratch / "new").rename(export)
        await_log(server, "handed over")
        wait_for(lambda: os.listdir(mounted.path) == ["f"], "the new directory", 5)
        assert kept.read() == "old"
    assert (mounted.path / "f").stat().st_size == 3
    (export / "f").write_text("watched")
    wait_for(lambda: (mounted.path / "f").stat().st_size == 7, "the report", 5)


def test_an_open_file_of_a_removed_export_takes_no_more_data(serve, mount, scratch, export):
    (scratch / "other").mkdir()
    config, other = scratch / "conf", f"[export other]\npath = {scratch}/other\n"
    config.write_text(f"{other}[export a]\npath = {export}\n")
    server = serve("--config", config, exports=[])
    mounted = mount(server, "noreconnect", "aname=a")
    fd = os.open(mounted.path / "f", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    try:
        os.write(fd, b"before")
        config.write_text(other)
        server.replace("--reload")
        with fails_with(errno.ESTALE):
            os.write(fd, b"after")
    finally:
        os.close(fd)
    assert (export / "f").read_text() == "before"
