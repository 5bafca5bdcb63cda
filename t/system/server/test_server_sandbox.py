"""What the sandbox could break without a word. t/unit/sandbox.c shows what it forbids."""
import errno
import grp
import os
import pwd
import signal
import types

import pytest

import wire
from processes import hand_over
from talk import BOTH, READ, ROOT, Talk, errno_of
from trouble import await_log, figure

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def confined(serve):
    def start(*flags, **options):
        server = serve(*flags, **options)
        if "no usable Landlock" in server.log():
            pytest.skip("needs Landlock")
        assert "sandbox: no-new-privileges, seccomp, Landlock\n" in server.log()
        return server
    return start


def filters_here():
    return figure(types.SimpleNamespace(pid="self"), "Seccomp_filters")


def test_every_thread_is_confined(confined):
    server = confined()
    with Talk(server) as client:
        client.fsync(client.create("f"))
        threads = [types.SimpleNamespace(pid=thread)
                   for thread in os.listdir(f"/proc/{server.pid}/task")]
    assert len(threads) > 3
    for thread in threads:
        assert figure(thread, "NoNewPrivs") == 1
        assert figure(thread, "Seccomp_filters") == filters_here() + 1


def test_no_sandbox_turns_it_off(serve):
    server = serve("--no-sandbox")
    assert "sandbox: off" in server.log()
    assert figure(server, "Seccomp_filters") == filters_here()


def test_a_file_that_left_the_export_cannot_be_opened(confined, scratch, export):
    (export / "f").write_text("data")
    hand_over(export)
    with Talk(confined()) as client:
        file = client.find("f")
        (export / "f").rename(scratch / "f")
        assert errno_of(client.lopen, file, READ) == errno.EACCES


def test_groups_are_looked_up(root, confined, scratch, export):
    """Also one that is added while the server runs, to a group file that it alone sees."""
    user = pwd.getpwnam("daemon")
    club = max(group.gr_gid for group in grp.getgrall() if group.gr_gid < 60000) + 1
    (export / "f").write_text("data")
    os.chown(export / "f", 0, club)
    (export / "f").chmod(0o040)
    (scratch / "group").touch()
    script = 'mount --bind "$0" /etc/group && exec "$@"'
    server = confined(prefix=["unshare", "--mount", "sh", "-c", script, scratch / "group"])
    with Talk(server, uid=user.pw_uid) as client:
        assert errno_of(client.open, "f") == errno.EACCES
    (scratch / "group").write_text(f"club:x:{club}:daemon\n")
    with Talk(server, uid=user.pw_uid) as client:
        assert client.read(client.open("f"), 0, 9).data == b"data"


def test_rename_and_link_across_directories(confined, export):
    (export / "a/d").mkdir(parents=True)
    (export / "b").mkdir()
    (export / "a/f").write_text("data")
    hand_over(export)
    with Talk(confined(), wire.DIALECT) as client:
        here, there = client.find("a"), client.find("b")
        client.link(there, client.find("a/f"), "link")
        client.renameat(here, "f", there, "moved")
        client.rename(client.find("a/d"), ROOT, "d")
        client.renameat2(ROOT, "d", there, "link", 2)
    assert (export / "d").read_text() == (export / "b/moved").read_text() == "data"
    assert (export / "b/link").is_dir() and not os.listdir(export / "a")


def test_the_socket_is_removed(confined):
    server = confined()
    assert (server.home / "socket").is_socket()
    server.stop()
    assert not (server.home / "socket").exists()


def test_a_replaced_configuration_file_is_read_again(confined, scratch, export):
    def save(read_only):
        (scratch / "new").write_text(f"[export]\npath = {export}\nread-only = {read_only}\n")
        (scratch / "new").replace(scratch / "conf")

    save("yes")
    server = confined("--config", scratch / "conf", exports=())
    with Talk(server) as client:
        assert errno_of(client.create, "f") == errno.EROFS
        save("no")
        server.process.send_signal(signal.SIGHUP)
        await_log(server, "reloaded")
        assert client.write(client.create("f", BOTH), 0, b"data").count == 4
