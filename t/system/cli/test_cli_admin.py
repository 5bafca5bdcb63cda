"""ninepin exports and disconnect, the exports in top, and the log of who came and went."""
import errno
import json
import os
import re
import shlex

import pytest

import wire
from liar import Liar
from processes import SANDBOX_FLAGS, connect, program, run, wait_for
from talk import ROOT, Talk, connect_as, errno_of
from trouble import WRITE_LOCK, Faulty, await_log, clients, is_unlocked, stopped

ALICE, BOB = 4001, 4002
ODD = "a \x1b[2J\udcff%s\nninepind: forged"
ODD_ESCAPED = r"a \x1b[2J\xff%s\x0aninepind: forged"


def ninepin(*words, status=0):
    return run(program("ninepin"), *words, status=status)


def as_peer(uid, server, *words, status=0):
    """Runs a command on a connection that this user has made."""
    with connect_as(uid, server) as peer:
        return run(program("ninepin"), words[0], f"fd:{peer.fileno()}", *words[1:], status=status,
                   pass_fds=[peer.fileno()])


def test_exports_prints_what_aname_takes(serve, scratch, export):
    config = scratch / "conf"
    config.write_text(f"[export iso]\npath = {export}\nread-only = yes\n"
                      f"[export missing]\npath = {scratch}/missing\n")
    (scratch / "plain").mkdir()
    address = serve("--config", config, exports=[f"{ODD}={export}", scratch / "plain"]).address
    assert ninepin("exports", address).stdout == f"{ODD}\n{scratch}/plain\niso\n"
    assert ninepin("exports", "-l", address).stdout == f"rw {ODD}\nrw {scratch}/plain\nro iso\n"
    for aname in ODD, scratch / "plain", "iso":
        ninepin("ls", address, "--aname", aname)
    with wire.Client(connect(address), wire.DIALECT) as client:
        assert [each.flags for each in wire.records(wire.EXPORT, client.exports(999).data)] == [
            0, 0, 1]
        assert errno_of(client.exports, 10) == errno.EMSGSIZE


def test_exports_shows_a_peer_only_its_own(root, serve, scratch, export):
    config = scratch / "conf"
    config.write_text(f"[export hers]\npath = {export}\nallow = uid:{ALICE}\n"
                      f"[export private]\npath = {export}\n")
    server = serve("--config", config, exports=[],
                   prefix=["setpriv", "--bounding-set=-setuid,-setgid"])
    assert as_peer(ALICE, server, "exports").stdout == "hers\n"
    result = as_peer(BOB, server, "exports", status=1)
    assert not result.stdout and "no export that this peer may mount" in result.stderr


def test_top_shows_ids_and_exports(serve, scratch, export):
    (scratch / "other").mkdir()
    server = serve(exports=[f"one={export}", f"{ODD}={scratch}/other"])
    with Talk(server, aname="one") as client:
        for fid, aname in enumerate([ODD, "one"], 1):
            client.attach(fid, wire.NOFID, "", aname, os.geteuid())
        assert sorted(clients(server)[0]["exports"]) == [ODD_ESCAPED, "one"]
        client.clunk(1)
        table = ninepin("top", "--once", server.address).stdout
        listed = json.loads(ninepin("top", "--json", server.address).stdout)["clients"]
    assert re.search(r"CLIENT +ID EXPORT\n", table)
    assert re.search(rf"pid {os.getpid()} \(uid \d+\) +1 one\n", table) and " -\n" in table
    assert [each["exports"] for each in listed if each["id"] == 1] == [["one"]]


def test_disconnect_ends_one_client_and_frees_its_locks(serve, export):
    server = serve()
    with Talk(server) as ended, Talk(server) as kept:
        ended.lock(ended.create("f"), WRITE_LOCK)
        assert ninepin("disconnect", server.address, 1).stderr == ""
        assert is_unlocked(export / "f") and ended.receive() is None
        kept.getattr(ROOT)
        assert re.search(r"client 1 disconnected: ended by pid \d+", server.log())
        assert server.log().count("client 1 disconnected") == 1
        for number in 1, 5:  # the second is the command's own
            assert f"has no client {number};" in ninepin("disconnect", server.address, number,
                                                         status=1).stderr


def test_disconnect_says_when_hung_work_keeps_the_files(serve, scratch, export, cleanup):
    disk = cleanup.enter_context(Faulty(scratch, export / "sick"))
    server = serve()
    with Talk(server) as client:
        sick = client.find("sick")
        with stopped(disk):
            client.send("Tmkdir", 1, sick, "d", 0o755)
            client.stat("")
            assert "may still hold files and locks" in ninepin("disconnect", server.address, 1,
                                                               status=1).stderr
            assert client.receive() is None


def test_a_mount_comes_back_after_a_disconnect(serve, mount):
    server = serve()
    mounted = mount(server)
    with open(mounted.path / "f", "w+b", 0) as file:
        ninepin("disconnect", server.address, clients(server)[0]["id"])
        file.write(b"data")
        os.fsync(file.fileno())
    assert len(set(re.findall(r"client (\d+) attached", server.log()))) == 2


def test_a_trusted_user_may_not_disconnect(root, serve):
    server = serve("--allow", f"uid:{ALICE}")
    with Talk(server) as client:
        assert "as root or as the server's user" in as_peer(ALICE, server, "disconnect", 1,
                                                            status=1).stderr
        client.getattr(ROOT)


@pytest.mark.parametrize("words, hint", [
    ([], "needs a client's ID"), (["seven"], 'not "seven"'), (["1", "2"], 'no use for "2"')])
def test_disconnect_checks_its_id_before_it_connects(scratch, words, hint):
    assert hint in ninepin("disconnect", scratch / "none", *words, status=2).stderr


@pytest.mark.parametrize("words", [["exports"], ["disconnect", 1]])
def test_other_servers_are_named_as_such(scratch, diod, words):
    command, *rest = words
    assert "is not a ninepind" in ninepin(command, diod.address, *rest, status=1).stderr
    with Liar(scratch / "socket", {}, **{command: lambda *_: errno.EOPNOTSUPP}) as older:
        message = ninepin(command, older.address, *rest, status=1).stderr
    assert "is an older ninepind" in message and message.count("\n") == 1


def test_a_cut_list_of_exports_is_an_error(scratch):
    data = wire.pack(wire.EXPORT, 0, "name")[:-1]
    with Liar(scratch / "socket", {}, exports=lambda *_: {"data": data}) as liar:
        assert "makes no sense" in ninepin("exports", liar.address, status=1).stderr


def test_attaches_and_disconnects_are_logged_as_text(serve, export):
    server = serve(exports=[f"{ODD}={export}"])
    before = len(server.log())
    Talk(server).close()
    await_log(server, "disconnected")
    ninepin("top", "--once", server.address)
    peer = f"ninepind: pid {os.getpid()} (uid {os.geteuid()}): client 1"
    assert server.log()[before:] == (f"{peer} attached {ODD_ESCAPED} as uid {os.geteuid()}\n"
                                     f"{peer} disconnected: it closed the connection\n")


def test_a_peer_that_comes_and_goes_hides_no_other(root, serve):
    server = serve()
    for _ in range(300):
        Talk(connect_as(ALICE, server), uid=ALICE).close()
    with Talk(connect_as(BOB, server), uid=BOB):
        assert "client 301 attached" in server.log()
    assert server.log().count(f"(uid {ALICE})") < 300

    def is_told():
        Talk(connect_as(ALICE, server), uid=ALICE).close()
        return "of this peer were too many to log" in server.log()
    wait_for(is_told, "the count of the lines that were dropped")


def test_a_server_on_stdio_logs_neither(export):
    command = shlex.join([program("ninepind"), *SANDBOX_FLAGS, "--listen", "stdio",
                          str(export)])
    assert ninepin("ls", f"exec:{command}").stderr == ""
