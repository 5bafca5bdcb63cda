"""ninepin ls, stat, cat, get and put, against ninepind and diod."""
import os
import random
import resource
import shlex
import signal
import stat
import subprocess

import pytest

from processes import SANDBOX_FLAGS, hand_over, program, run, tool
from terminal import on_terminal

SIZES = [0, 1, 4096, 65511, 65512, 65513, 256 << 10, (256 << 10) + 1, 5_000_003]
NAMES = ["a b", "-dash", "é", "new\nline", os.fsdecode(b"\xff\xfe"), "n" * 255, ".hidden"]


@pytest.fixture(params=["ninepind", "diod"])
def server(request, serve):
    return serve() if request.param == "ninepind" else request.getfixturevalue("diod")


@pytest.fixture
def local(scratch):
    path = scratch / "local"
    path.mkdir()
    return path


@pytest.fixture
def ninepin(server, local):
    def call(command, *words, **options):
        return run(program("ninepin"), command, server.address, "--aname", server.aname, *words,
                   cwd=local, **options)
    return call


def make_tree(top):
    chance = random.Random(1)
    (top / "sub/empty").mkdir(parents=True)
    (top / "many").mkdir()
    files = [(top / f"size-{size}", size) for size in SIZES]
    files += [(top / "sub" / name, 10) for name in NAMES]
    files += [(top / "many" / f"{index:0200}", index) for index in range(400)]
    for path, size in files:
        path.write_bytes(chance.randbytes(size))
        path.chmod(chance.choice([0o644, 0o400, 0o755, 0o666]))
    (top / "relative").symlink_to("size-1")
    (top / "dangling").symlink_to("/no/such/file")
    for path in [top, *top.rglob("*")]:
        os.utime(path, ns=(0, chance.randrange(10**18)), follow_symlinks=False)
    (top / "sub").chmod(0o555)


def snapshot(top, link_times=True):
    found = {}
    for path in [top, *top.rglob("*")]:
        status, is_link = path.lstat(), path.is_symlink()
        body = os.readlink(path) if is_link else path.is_file() and path.read_bytes()
        time = status.st_mtime_ns if link_times or not is_link else None
        found[path.relative_to(top)] = (status.st_mode, time, body)
    return found


@pytest.mark.parametrize("payload", ["auto", "inline", "separate"])
def test_get_keeps_data_modes_times_and_links(ninepin, export, local, payload):
    make_tree(export / "tree")
    hand_over(export)
    ninepin("get", "-r", "tree", "--payload", payload)
    assert snapshot(local / "tree") == snapshot(export / "tree")


@pytest.mark.parametrize("payload", ["auto", "inline", "separate"])
def test_put_keeps_data_modes_times_and_links(ninepin, server, export, local, payload):
    make_tree(local / "tree")
    expected = snapshot(local / "tree", link_times=not server.aname)
    ninepin("put", "-r", "tree", "--payload", payload)
    assert snapshot(export / "tree", link_times=not server.aname) == expected


@pytest.fixture(params=["get", "put"])
def copy(request, ninepin, export, local):
    """Either direction, with the directories that it copies from and to."""
    def call(*words, **options):
        return ninepin(request.param, *words, **options)
    call.source, call.target = (export, local) if request.param == "get" else (local, export)
    return call


def names(top):
    return sorted(str(path.relative_to(top)) for path in top.rglob("*"))


def test_destinations_are_read_as_cp_reads_them(copy, export):
    (copy.source / "d").mkdir()
    (copy.source / "d/f").write_text("f")
    (copy.source / "g").write_text("g")
    (copy.target / "into").mkdir(0o711)
    hand_over(export)
    copy("d/f", "renamed")
    copy("g", "renamed", "--sync")
    copy("d/f", "g", "into")
    copy("-r", "d", "new/")
    copy("-r", "d/.", "into")
    assert names(copy.target) == ["into", "into/f", "into/g", "new", "new/f", "renamed"]
    assert (copy.target / "renamed").read_text() == "g"
    assert stat.S_IMODE((copy.target / "into").stat().st_mode) == 0o711
    assert "No such file" in copy("g", "d/f", "absent", status=1).stderr
    assert "ends in a slash" in copy("g", "absent/", status=1).stderr
    assert not (copy.target / "absent").exists()


def test_what_cannot_be_copied_is_named_and_the_rest_arrives(copy, export):
    (copy.source / "d/in").mkdir(parents=True)
    os.mkfifo(copy.source / "d/in/pipe")
    (copy.source / "d/ok").write_text("ok")
    (copy.source / "d/clash").write_text("file")
    (copy.target / "d/clash").mkdir(parents=True)
    hand_over(export)
    assert "d: it is a directory; add -r" in copy("d", status=1).stderr
    lines = copy("-r", "missing", "d", ".", status=1).stderr.splitlines()
    assert sorted(line.split()[3] for line in lines) == ["d/clash:", "d/in/pipe:", "missing:"]
    assert names(copy.target) == ["d", "d/clash", "d/in", "d/ok"]


def test_setuid_is_dropped_and_a_named_link_is_followed_without_r(copy):
    (copy.source / "program").write_text("text")
    (copy.source / "program").chmod(0o6755)
    (copy.source / "link").symlink_to("program")
    copy("link")
    assert (copy.target / "link").lstat().st_mode == stat.S_IFREG | 0o755


def test_a_link_in_the_destination_is_not_written_through(copy, export, scratch):
    (scratch / "outside").mkdir()
    (copy.source / "top/d").mkdir(parents=True)
    (copy.source / "top/d/f").write_text("new")
    (copy.source / "top/f").write_text("new")
    (copy.target / "top").mkdir()
    (copy.target / "top/d").symlink_to(scratch / "outside")
    (copy.target / "top/f").symlink_to(scratch / "outside/f")
    hand_over(export, scratch / "outside")
    assert "top/d: Not a directory" in copy("-r", "top", status=1).stderr
    assert names(scratch / "outside") == []
    assert (copy.target / "top/f").read_text() == "new"


def test_a_named_destination_that_is_no_file_is_not_replaced(copy, export):
    (copy.source / "f").write_text("new")
    (copy.source / "l").symlink_to("f")
    (copy.target / "old").write_text("old")
    (copy.target / "link").symlink_to("old")
    os.mkfifo(copy.target / "pipe")
    hand_over(export)
    assert "destination is a device, FIFO or socket" in copy("f", "pipe", status=1).stderr
    assert "destination is a symbolic link" in copy("f", "link", status=1).stderr
    assert names(copy.target) == ["link", "old", "pipe"] and (copy.target / "pipe").is_fifo()
    assert os.readlink(copy.target / "link") == "old" and (copy.target / "old").read_text() == "old"
    copy("-r", "l", "link")
    assert os.readlink(copy.target / "link") == "f"


def obeying_modes():
    """The prefix of a command that is held to permissions, even as root."""
    drop = "--bounding-set=-dac_override,-dac_read_search"
    return [tool("setpriv"), "--inh-caps=-all", drop] if os.geteuid() == 0 else []


def test_get_refreshes_its_copy_of_a_directory_that_was_read_only(serve, export, local):
    (export / "d").mkdir(0o750)
    (export / "d/f").write_text("new")
    hand_over(export)
    (local / "d").mkdir(0o555)
    run(*obeying_modes(), program("ninepin"), "get", "-r", serve().address, "d", local)
    assert snapshot(local / "d") == snapshot(export / "d")


def test_a_refusal_says_whose_it_is(serve, export, local):
    (local / "f").touch()
    (local / "secret").touch(0)
    (local / "closed").mkdir(0o555)
    (export / "d").mkdir(0o555)
    address = serve().address

    def complaint(*words):
        return run(*obeying_modes(), program("ninepin"), *words, status=1, cwd=local).stderr
    assert "f: Permission denied by the server" in complaint("put", address, "f", "d")
    assert "on the server" in complaint("put", serve("--read-only").address, "f")
    assert complaint("put", address, "secret").endswith("secret: Permission denied\n")
    assert complaint("get", "-r", serve().address, "d", "closed").endswith(": Permission denied\n")


@pytest.mark.parametrize("command", ["get", "put"])
def test_a_copy_goes_on_when_nobody_reads_its_reports(serve, export, local, command):
    source, target = (export, local) if command == "get" else (local, export)
    (source / "f").write_text("text")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as unread:
        result = subprocess.run([program("ninepin"), command, serve().address, "absent", "f", "."],
                                stderr=unread, cwd=local)
    assert (result.returncode, names(target)) == (1, ["f"])


@pytest.mark.parametrize("words", [["cat", "f"], ["ls"]], ids=["cat", "ls"])
def test_one_signal_ends_a_command_whose_output_is_stalled(serve, export, words):
    (export / "f").write_bytes(bytes(3 << 20))
    for index in range(1000):
        (export / f"{index:0250}").touch()
    with subprocess.Popen([program("ninepin"), words[0], serve().address, *words[1:]],
                          stdout=subprocess.PIPE, pipesize=4096) as process:
        os.read(process.stdout.fileno(), 1)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM


def test_a_failed_get_leaves_the_old_file(ninepin, export, local):
    (export / "f").write_bytes(bytes(3 << 20))
    (local / "f").write_text("old")
    result = ninepin("get", "f", status=1, preexec_fn=lambda: resource.setrlimit(
        resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert result.stderr == "ninepin: cannot get f: writing the local copy: File too large\n"
    assert names(local) == ["f"] and (local / "f").read_text() == "old"


def test_a_put_to_a_full_disk_leaves_the_old_file(root, cleanup, serve, export, local):
    run("mount", "-t", "tmpfs", "-o", "size=1m", "full", export)
    cleanup.callback(run, "umount", export)
    (export / "f").write_text("old")
    hand_over(export)
    (local / "f").write_bytes(bytes(3 << 20))
    result = run(program("ninepin"), "put", serve().address, local / "f", status=1)
    assert result.stderr.endswith("f: No space left on device\n")
    assert names(export) == ["f"] and (export / "f").read_text() == "old"


def test_a_tree_2000_levels_deep_goes_there_and_back_on_a_small_stack(serve, local):
    address = serve().address
    run("mkdir", "-p", "d/" * 2000, cwd=local)
    for words in (["put", address, "d"], ["get", address, "d", "back"]):
        run("prlimit", "--stack=262144", program("ninepin"), "-r", *words, cwd=local)
    assert run("find", "back", "-printf", "x", cwd=local).stdout == "x" * 2000
    assert run(program("ninepin"), "ls", address, "d/" * 1999).stdout == "d\n"


def test_ls(ninepin, export):
    make_tree(export)
    assert ninepin("ls", "many").stdout.split() == sorted(os.listdir(export / "many"))
    assert ninepin("ls", "sub/empty", "size-1").stdout == "sub/empty:\nsize-1\n"
    (export / "size-1").chmod(0o7654)
    for directory in ("many", "."):
        ours = ninepin("ls", "-l", directory).stdout
        theirs = run("ls", "-lnA", "--time-style=long-iso", export / directory,
                     env={**os.environ, "LC_ALL": "C"}).stdout
        assert ours.split() == theirs.split()[2:]


def test_stat(ninepin, export):
    (export / "f").write_text("hello")
    (export / "f").chmod(0o2640)
    os.utime(export / "f", ns=(0, 10**18 + 123))
    (export / "l").symlink_to("f")
    lines = ninepin("stat", "f", env={**os.environ, "TZ": "UTC"}).stdout.splitlines()
    assert {"path: f", "type: regular file", "mode: 2640", "size: 5", f"uid: {os.geteuid()}",
            "mtime: 2001-09-09 01:46:40.000000123 +0000"} <= set(lines)
    assert "type: symbolic link\ntarget: f\n" in ninepin("stat", "l").stdout


def test_cat_follows_links_within_the_export(ninepin, export):
    (export / "a/b").mkdir(parents=True)
    text = "".join(f"{index}\n" for index in range(900_000))
    (export / "a/f").write_text(text)
    for name, target in {"deep": "a/b", "a/b/up": "../f", "loop": "loop", "out": "../export/a/f",
                         "absolute": export / "a/f"}.items():
        (export / name).symlink_to(target)
    assert ninepin("cat", "/a//f", "deep/up", "deep/../f").stdout == 3 * text
    for path, cause in {"loop": "Too many levels", "out": "outside the export", "a": "Is a dir",
                        "absolute": "outside the export", "a/f/": "Not a directory",
                        "x" * 256: "too long", "a/x": "No such file",
                        export / "a/f": "paths start at the export's root"}.items():
        assert cause in ninepin("cat", path, status=1).stderr


@pytest.mark.parametrize("command", ["cat", "ls"])
def test_a_full_output_is_an_error(server, export, command):
    (export / "f").write_text("text")
    with open("/dev/full", "w") as full:
        result = subprocess.run([program("ninepin"), command, server.address, "--aname",
                                 server.aname, "f"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == \
        (1, "ninepin: cannot write the output: No space left on device\n")


def test_progress_shows_on_a_terminal_only(ninepin, server, export, local):
    (export / "f").write_bytes(bytes(3 << 20))
    assert ninepin("get", "f").stderr == ""
    status, shown = on_terminal(program("ninepin"), "get", server.address, "--aname", server.aname,
                                "f", local)
    assert status == 0 and b"1 file, 3.0 MiB, " in shown


def test_a_command_can_be_the_address(export):
    (export / "f").write_text("over a pipe")
    server = shlex.join([program("ninepind"), *SANDBOX_FLAGS, "--listen", "stdio", str(export)])
    assert run(program("ninepin"), "cat", f"exec:{server}", "f").stdout == "over a pipe"


@pytest.mark.parametrize("words, cause", [
    ("", "name a command"), ("list ./s", 'unknown command "list"'), ("ls", "server's address"),
    ("ls nowhere", "HOST:PORT"), ("cat ./s", "needs a path"), ("ls ./s --all", "unknown option"),
    ("ls -r ./s", "ls has no option -r"), ("ls ./s --json", "ls has no option --json"),
    ("top ./s extra", 'no use for "extra"'), ("top ./s --interval 0", "from 1 to"),
    ("top ./s --json --prometheus", "choose one"), ("ls ./s --timeout soon", "whole seconds"),
    ("ls ./s --payload big", "auto, inline or separate"), ("ls ./s --aname", "needs a value"),
    ("kmount ./s", "needs a mount point"), ("kmount ./s . -o trans=tcp", "does not apply"),
    ("kmount ./s . --aname a,ro", "NAME=DIR"), ("kmount ./s . -o uname=" + "x" * 5000, "limit"),
], ids=lambda value: value[:30])
def test_wrong_usage_is_one_line(scratch, words, cause):
    result = run(program("ninepin"), *words.split(), status=2, cwd=scratch)
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_failures_to_connect_name_their_cause(server, scratch):
    for words, cause in [(["ls", scratch / "no-socket"], "is the server listening"),
                         (["ls", server.address, "--aname", "/absent"], '"/absent"'),
                         (["kmount", server.address, scratch / "absent"], "No such file")]:
        result = run(program("ninepin"), *words, status=1)
        assert cause in result.stderr and result.stderr.count("\n") == 1
