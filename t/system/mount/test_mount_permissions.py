"""Owners, modes and ACLs on a mount."""
import os

import pytest

from mounted import ACL, opened, python
from processes import SERVED, hand_over, run, tool
from talk import as_user


@pytest.mark.parametrize("squash_root", [False, True])
def test_each_user_acts_as_itself(root, squash_root, serve, export, mount):
    for name, gid, mode in ("group", 4500, 0o2770), ("open", 0, 0o777), ("blind", 0, 0o744):
        (export / name).mkdir()
        os.chown(export / name, 0, gid)
        (export / name).chmod(mode)
    (export / "blind/a").touch()
    top = mount(serve(squash_root=squash_root), "allow_other").path
    run(*as_user(4001, [4500]), "touch", top / "group/file")
    status = (export / "group/file").stat()
    assert (status.st_uid, status.st_gid) == (4001, 4500)
    assert "Permission denied" in run(*as_user(4002), "ls", top / "group", status=2).stderr
    assert run(*as_user(4002), "ls", "-f", top / "blind").stdout.split().count("a") == 1
    script = ("import os, sys; fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT, 0o444)\n"
              "os.write(fd, b'hello'); os.ftruncate(fd, 2)")
    run(*python(script, top / "open/new", prefix=as_user(4001)))
    assert (export / "open/new").read_bytes() == b"he"
    assert (export / "open/new").stat().st_mode == 0o100444


def test_users_act_as_themselves_without_the_dialect(root, diod, export, mount):
    export.chmod(0o777)
    top = mount(diod, "allow_other").path
    run(*as_user(1), "mkdir", top / "theirs")
    (top / "theirs/ours").mkdir()
    assert [(export / name).stat().st_uid for name in ("theirs", "theirs/ours")] == [1, 0]


def test_acls_setuid_and_noatime(root, serve, export, mount):
    top = mount(serve(squash_root=False), "allow_other").path
    (top / "secret").write_text("text")
    os.setxattr(top / "secret", "system.posix_acl_access", ACL)
    assert (top / "secret").stat().st_mode == 0o100640
    assert run(*as_user(4002), "cat", top / "secret").stdout == "text"
    run(*as_user(4003), "cat", top / "secret", status=1)
    for change in "echo more >>$0", "truncate -s 1 $0":
        (top / "program").touch()
        (top / "program").chmod(0o6777)
        run(*as_user(4001), "sh", "-c", change, top / "program")
        assert (export / "program").stat().st_mode == (top / "program").stat().st_mode == 0o100777
    os.chown(top / "secret", 4002, -1)
    with opened(top / "secret", os.O_RDONLY | os.O_NOATIME) as fd:
        assert os.read(fd, 9) == b"text"


def test_uid_and_gid_only_change_what_is_shown(serve, export, mount):
    top = mount(serve(), f"uid={os.geteuid() or 1234}", "gid=5678").path
    (top / "file").touch()
    assert ((top / "file").stat().st_uid, top.stat().st_gid) == (os.geteuid() or 1234, 5678)
    os.chown(top / "file", os.geteuid() or 1234, 5678)
    assert (export / "file").stat().st_gid == SERVED[1]


def test_a_default_acl_beats_the_umask(serve, export, mount, scratch):
    top = mount(serve()).path
    script = f"""mkdir plain shared; {tool("setfacl")} -dm u::rwx,g::rwx,o::rx shared; umask 077
        for d in plain shared; do touch $d/file; mkdir $d/directory; mkfifo $d/fifo; done
        stat -c '%n %a' {{plain,shared}}/*"""
    local = run("bash", "-ec", script, cwd=scratch).stdout
    assert "shared/file 664" in local and "plain/file 600" in local
    assert run("bash", "-ec", script, cwd=top).stdout == local


@pytest.mark.parametrize("option", ["cache=auto", "nodialect"])
def test_access_agrees_with_open_for_a_squashed_root(root, option, serve, export, mount):
    modes = 0o600, 0o604, 0o602, 0o606
    for mode in modes:
        (export / f"{mode:o}").touch()
        (export / f"{mode:o}").chmod(mode)
    top = mount(serve(), option).path
    for mode in modes:
        for wish, flags in (os.R_OK, os.O_RDONLY), (os.W_OK, os.O_WRONLY):
            try:
                os.close(os.open(top / f"{mode:o}", flags))
                opens = True
            except PermissionError:
                opens = False
            assert os.access(top / f"{mode:o}", wish) == opens == bool(mode & wish)


def test_access_knows_which_directories_a_squashed_root_may_use(root, serve, export, mount):
    for name, mode in ("closed", 0o700), ("readable", 0o755), ("open", 0o777):
        (export / name).mkdir()
        (export / name).chmod(mode)
    top = mount(serve()).path
    assert [[os.access(top / name, wish) for wish in (os.X_OK, os.W_OK)]
            for name in ("closed", "readable", "open")] == \
        [[False, False], [True, False], [True, True]]


@pytest.mark.parametrize("groups, mode", [([], 0o755), ([4500], 0o2755)])
def test_setfacl_clears_setgid_unless_the_caller_is_in_the_group(root, groups, mode, serve, export,
                                                                 mount):
    (export / "program").touch()
    os.chown(export / "program", 4001, 4500)
    (export / "program").chmod(0o2755)
    top = mount(serve(), "allow_other").path
    run(*as_user(4001, groups), tool("setfacl"), "-m", "u:4002:r", top / "program")
    assert [(side / "program").stat().st_mode & 0o7777 for side in (top, export)] == [mode] * 2


@pytest.mark.parametrize("squash_root", [False, True])
@pytest.mark.parametrize("change", ["write(1, b'text')", "posix_fallocate(1, 0, 4)",
                                    "copy_file_range(0, 1, 4)"])
def test_a_user_clears_setuid_through_a_descriptor_that_root_opened(root, serve, export, mount,
                                                                    squash_root, change):
    (export / "source").write_text("text")
    (export / "program").touch()
    (export / "program").chmod(0o6777)
    top = mount(serve(squash_root=squash_root), "allow_other").path
    run("sh", "-c", '"$@" <"$0/source" 1<>"$0/program"', top,
        *python(f"import os; os.{change}", prefix=as_user(4001)))
    assert (export / "program").stat().st_size == 4
    assert (export / "program").stat().st_mode == (top / "program").stat().st_mode == 0o100777


def test_a_setuid_bit_that_our_write_cleared_is_gone_at_once(serve, export, mount):
    (export / "program").touch()
    hand_over(export)
    top = mount(serve()).path
    for _ in range(20):
        (top / "program").chmod(0o4755)
        with opened(top / "program", os.O_WRONLY) as fd:
            os.write(fd, b"data")
            # stat(1) asks for the mode alone, which the kernel's own write does not outdate.
            assert run("stat", "-c", "%a", top / "program").stdout == "755\n"
