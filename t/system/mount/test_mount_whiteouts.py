"""RENAME_WHITEOUT, without which overlayfs takes no file system for its upper layer."""
import errno
import os
import stat

import pytest

from host_files import mount_on
from mounted import WHITEOUT, fails_with, rename_with
from processes import hand_over
from relay import Relay


def is_whiteout(path):
    status = path.lstat()
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def test_the_old_name_shows_the_whiteout_before_any_report(serve, scratch, export, mount, cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top = mount(relay).path
    for name in "ab":
        (top / name).write_text(name)
    os.link(top / "a", top / "link")
    assert sorted(os.listdir(top)) == ["a", "b", "link"]
    with relay.holding_reports():
        rename_with(WHITEOUT, top / "a", top / "b")
        for side in top, export:
            assert is_whiteout(side / "a") and sorted(os.listdir(side)) == ["a", "b", "link"]
    assert (top / "b").read_text() == "a"
    (top / "a").unlink()
    assert sorted(os.listdir(export)) == ["b", "link"]


@pytest.mark.parametrize("done", [False, True])
def test_it_is_done_once_across_a_lost_connection(done, serve, scratch, export, mount, cleanup):
    relay = cleanup.enter_context(Relay(scratch, serve()))
    top = mount(relay).path
    (top / "a").write_text("a")
    relay.cut_at("Trenameat2", done)
    rename_with(WHITEOUT, top / "a", top / "b")
    assert relay.cuts == 1
    for side in top, export:
        assert is_whiteout(side / "a") and (side / "b").read_text() == "a"


def test_another_server_refuses_it(diod, export, mount):
    top = mount(diod).path
    (top / "a").touch()
    with fails_with(errno.EINVAL):
        rename_with(WHITEOUT, top / "a", top / "b")
    assert os.listdir(export) == ["a"]


def test_the_mount_can_be_the_upper_layer_of_overlayfs(root, serve, scratch, export, mount,
                                                       cleanup):
    (scratch / "lower").mkdir()
    for name in "moved", "removed":
        (scratch / "lower" / name).write_text(name)
    for name in "upper", "work":
        (export / name).mkdir()
    hand_over(export)
    top = mount(serve(squash_root=False)).path
    merged = mount_on(cleanup, scratch / "merged", "-t", "overlay", "none", "-o",
                      f"lowerdir={scratch}/lower,upperdir={top}/upper,workdir={top}/work")
    (merged / "moved").rename(merged / "new")
    (merged / "removed").unlink()
    assert os.listdir(merged) == ["new"] and (export / "upper/new").read_text() == "moved"
    assert is_whiteout(export / "upper/moved") and is_whiteout(export / "upper/removed")
