"""A bad request gets an error, changes nothing, and leaves the device serving."""
import os
import random
import stat
import struct
import threading

import pytest

from guestless import (END, HIGH_PRIORITY, OPERATIONS, PAGE, ROOT, File, Reply, entry_of, pack)
from processes import hand_over
from trouble import MIB, await_log

TEXT = b"some data"
HUGE = 2**64 - 1
SET_MODE, SET_SIZE, SET_BY_HANDLE = 1, 8, 64
ON_A_HANDLE = ["READ", "WRITE", "FLUSH", "FSYNC", "GETLK", "SETLK", "SETLKW", "FALLOCATE", "LSEEK",
               "COPY_FILE_RANGE"]
# Each takes the name that is to be tried.
ON_A_NAME = {
    "LOOKUP": lambda name, _: ("LOOKUP", ROOT, name),
    "CREATE": lambda name, _: ("CREATE", ROOT, os.O_RDWR, 0o644, name),
    "MKNOD": lambda name, _: ("MKNOD", ROOT, stat.S_IFREG | 0o644, name),
    "MKDIR": lambda name, _: ("MKDIR", ROOT, 0o755, name),
    "SYMLINK": lambda name, _: ("SYMLINK", ROOT, name, "target"),
    "LINK": lambda name, node: ("LINK", ROOT, node, name),
    "UNLINK": lambda name, _: ("UNLINK", ROOT, name),
    "RMDIR": lambda name, _: ("RMDIR", ROOT, name),
    "RENAME from": lambda name, _: ("RENAME", ROOT, ROOT, name, "new"),
    "RENAME to": lambda name, _: ("RENAME", ROOT, ROOT, "file", name),
    "RENAME2 to": lambda name, _: ("RENAME2", ROOT, ROOT, 0, "file", name),
}


def state_of(*trees):
    return {path: (status.st_ctime_ns, status.st_size) for tree in trees
            for path in [tree, *tree.rglob("*")] for status in [path.lstat()]}


@pytest.fixture
def start(guestless, scratch, export):
    """Afterwards the device must still serve, and nothing may have changed, inside or outside."""
    outside, guests = scratch / "outside", []
    for directory in outside, export / "directory":
        directory.mkdir()
    for file in outside / "secret", export / "file", export / "other":
        file.write_bytes(TEXT)
    (export / "to-directory").symlink_to(outside)
    (export / "to-file").symlink_to(outside / "secret")
    os.mkfifo(export / "fifo")
    hand_over(export, outside)
    before = state_of(export, outside)
    yield lambda *flags, **options: guests.append(guestless(*flags, **options)) or guests[-1]
    guests[-1].assert_serves()
    assert "broken" not in guests[-1].daemon.log()
    assert state_of(export, outside) == before


@pytest.fixture
def guest(start):
    return start()


def test_only_init_is_served_before_init_and_after_destroy(start):
    guest = start(boot=False).boot()
    assert guest.error("GETATTR", ROOT) == guest.error("MKDIR", ROOT, 0o755, "new") == "EIO"
    assert guest.error("INIT", 0, 8, 0) == guest.error("INIT", 0, 7, 30) == "EPROTO"
    await_log(guest.daemon, "the guest speaks FUSE 7.30, and 7.31 is needed")
    guest.mount()
    guest.call("DESTROY", 0)
    assert guest.error("GETATTR", ROOT) == "EIO"
    guest.mount()


def test_unknown_opcodes(guest):
    for opcode in 0, 7, 19, 37, 40, 48, 49, 53, 4096, 2**31, 2**32 - 1:
        request = guest.lay_out("GETATTR", ROOT)
        request.header.opcode = opcode
        assert request.post().wait().error == "ENOSYS", opcode


def test_arguments_that_are_a_byte_short(guest):
    file = guest.open("file")
    for kind in OPERATIONS.keys() - {"FORGET", "BATCH_FORGET", "INIT", "RELEASEDIR", "SYNCFS"}:
        if arguments := pack(kind):
            assert guest.error(kind, file.node, arguments=arguments[:-1]) == "EINVAL", kind
    assert guest.error("INIT", 0, arguments=pack("INIT", 7, 37)[:15]) == "EINVAL"


def test_a_header_that_is_cut_short(guest):
    request = guest.lay_out("STATFS", ROOT)
    request.table[0].size, request.unique = 39, 0
    assert request.post().wait().error == "EINVAL"


def test_a_header_whose_length_lies(guest):
    for size in 0, 39, 40, 40 + 8 + 3, 40 + 8 + 5, 2**31, 2**32 - 1:
        request = guest.lay_out("MKDIR", ROOT, 0o755, "new")
        request.header.size = size
        assert request.post().wait().error == "EINVAL", size


def test_a_request_that_is_larger_than_any_but_a_write(guest):
    assert guest.error("MKDIR", ROOT, 0o755, "new", data=bytes(MIB)) == "EINVAL"


def test_bad_names(guest):
    node = guest.lookup("file").node
    names = {"": "EINVAL", ".": "EINVAL", "..": "EINVAL", "/": "EINVAL", "directory/": "EINVAL",
             "../outside/secret": "EINVAL", "to-directory/secret": "EINVAL",
             "x" * 256: "ENAMETOOLONG", "x" * 5000: "ENAMETOOLONG"}
    for kind, request in ON_A_NAME.items():
        assert {name: guest.error(*request(name, node)) for name in names} == names, kind
        kind, parent, *values = request("new", node)
        assert guest.error(kind, parent, arguments=pack(kind, *values)[:-1]) == "EINVAL", kind
    assert guest.error("SYMLINK", ROOT, "new", "") == "EINVAL"
    assert guest.error("SYMLINK", ROOT, "new", "x" * 4096) == "ENAMETOOLONG"
    assert guest.error("RENAME", ROOT, ROOT, "file") == "EINVAL"


def test_links_are_never_followed(guest):
    directory, file = guest.lookup("to-directory").node, guest.lookup("to-file").node
    assert guest.error("LOOKUP", directory, "secret") == "ENOTDIR"
    assert guest.error("RENAME", ROOT, directory, "file", "new") == "ENOTDIR"
    assert guest.error("OPEN", file, os.O_RDWR) == "EINVAL"
    assert guest.error("SETATTR", file, SET_SIZE, 0, 0) == "EINVAL"
    assert guest.error("SETATTR", file, SET_MODE, 0, 0, 0o777) == "ENOTSUP"
    assert guest.error("SETXATTR", file, 1, 0, "user.a", b"x") == "EPERM"
    assert guest.error("CREATE", ROOT, os.O_RDWR | os.O_TRUNC, 0o644, "to-file") == "ESTALE"


def test_unknown_and_stale_nodes(guest):
    stale = guest.lookup("file").node
    guest.forget(stale, 1)
    fresh = guest.lookup("other").node
    assert fresh != stale
    for node in 0, stale, fresh + 1, fresh + (1 << 32), ROOT + (1 << 32), 2**63, HUGE:
        for kind in OPERATIONS.keys() - {"FORGET", "BATCH_FORGET", "INIT", "DESTROY", "RELEASE",
                                         "RELEASEDIR", "SYNCFS"}:
            assert guest.error(kind, node, "a", "b") == "ESTALE", (kind, node)
        assert guest.error("LINK", ROOT, node, "new") == "ESTALE"
        assert guest.error("RENAME", ROOT, node, "file", "new") == "ESTALE"


def test_nodes_of_the_wrong_kind(guest):
    file, fifo, directory = (guest.lookup(name).node for name in ("file", "fifo", "directory"))
    for kind in ["OPENDIR", "READDIR", "READDIRPLUS", "FSYNCDIR", "TMPFILE", "LOOKUP", "CREATE",
                 "MKNOD", "MKDIR", "SYMLINK", "LINK", "UNLINK", "RMDIR", "RENAME", "RENAME2"]:
        assert guest.error(kind, file, "a", "b") == "ENOTDIR", kind
    for kind in "OPEN", *ON_A_HANDLE:
        assert (guest.error(kind, directory), guest.error(kind, fifo)) == ("EISDIR", "EINVAL"), kind
    assert guest.error("READLINK", file) == "EINVAL"
    assert guest.error("LINK", ROOT, directory, "new") == "EPERM"
    assert guest.error("MKNOD", ROOT, stat.S_IFDIR | 0o755, "new") == "EINVAL"
    assert guest.error("RENAME", ROOT, directory, "directory", "new") == "EINVAL"


def test_unknown_stale_and_misplaced_handles(guest):
    stale = guest.open("file")
    guest.release(stale)
    file, other = guest.open("file"), guest.open("other")
    for handle in 0, stale.handle, other.handle, file.handle + (1 << 32), HUGE:
        for kind in ON_A_HANDLE:
            assert guest.error(kind, file.node, handle) == "EBADF", (kind, handle)
        assert guest.error("SETATTR", file.node, SET_SIZE | SET_BY_HANDLE, handle) == "EBADF"
        assert guest.error("COPY_FILE_RANGE", file.node, file.handle, 0, file.node, handle, 20,
                           1) == "EBADF"
    assert guest.error("RELEASE", stale.node, stale.handle) == "EBADF"
    assert guest.read(file, 0, PAGE) == TEXT


def test_a_handle_does_only_what_it_was_opened_for(guest):
    reader, writer = guest.open("file", os.O_RDONLY), guest.open("file", os.O_WRONLY)
    assert guest.writing(reader, 0, b"x").post().wait().error == "EBADF"
    assert guest.error("FALLOCATE", reader.node, reader.handle, 0, PAGE) == "EBADF"
    assert guest.error("COPY_FILE_RANGE", reader.node, reader.handle, 0, reader.node,
                       reader.handle, 20, 1) == "EBADF"
    assert guest.reading(writer, 0, PAGE).post().wait().error == "EBADF"


def test_a_node_lasts_for_exactly_its_lookups(guest):
    [node] = {guest.lookup("file").node for _ in range(3)}
    for count in 0, 2:
        guest.forget(node, count)
        assert guest.getattr(node).size == len(TEXT)
    guest.forget(node, 1)
    assert guest.error("GETATTR", node) == "ESTALE"


def test_forgetting_too_much(guest):
    file = guest.open("file")
    for node in file.node, file.node, ROOT, 0, HUGE:
        guest.forget(node, HUGE)
    assert guest.error("GETATTR", file.node) == "ESTALE"
    again = guest.lookup("file").node
    assert guest.read(File(again, file.handle, 0), 0, PAGE) == TEXT
    guest.release(file)


def test_a_batch_of_forgets(guest):
    def forget(count, *pairs):
        assert guest.send("BATCH_FORGET", 0, count, struct.pack(f"<{len(pairs)}Q", *pairs),
                          queue=HIGH_PRIORITY).wait() is None

    file, other = guest.lookup("file").node, guest.lookup("other").node
    for count in 2, 2**28 + 1, 2**32 - 1:
        forget(count, file, 1)
    assert guest.error("GETATTR", file) is None
    forget(4, HUGE, 1, file, 1, file, 1, other, 5)
    assert guest.error("GETATTR", file) == guest.error("GETATTR", other) == "ESTALE"


def test_huge_sizes_and_offsets(guest):
    node, handle, _ = guest.open("file")
    assert guest.error("READ", node, handle, 0, 2**32 - 1, room=PAGE) == "EINVAL"
    assert guest.error("READ", node, handle, 0, 2 * MIB, room=MIB) == "EINVAL"
    direct = struct.pack("<QQII16x", handle, 0, 2**32 - 1, 2)  # FUSE_READ_LOCKOWNER
    assert guest.call("READ", node, arguments=direct, room=MIB) == TEXT
    assert guest.call("READ", node, handle, 0, 0) == b""
    assert guest.call("READ", node, handle, END - 1, PAGE, room=PAGE) == b""
    assert guest.error("READ", node, handle, END + 1, PAGE, room=PAGE) == "EINVAL"
    for size in 0, 1, 3, 2**32 - 1:
        assert guest.error("WRITE", node, handle, 0, size, data=b"xx") == "EINVAL"
    for offset in END - 1, END + 1, HUGE:
        assert guest.error("WRITE", node, handle, offset, 2, data=b"xx") == "EFBIG"
        assert guest.error("FALLOCATE", node, handle, offset, 2) == "EFBIG"
        assert guest.error("COPY_FILE_RANGE", node, handle, 0, node, handle, offset, 2) == "EINVAL"
        assert guest.error("LSEEK", node, handle, offset, os.SEEK_DATA) == "ENXIO"
    assert guest.error("LSEEK", node, handle, 0, os.SEEK_SET) == "EINVAL"
    assert guest.error("SETATTR", node, SET_SIZE, 0, END + 1) == "EINVAL"
    for start, end, kind in (2, 1, 1), (0, END + 1, 1), (0, 1, 3), (0, 1, 1 + (1 << 16)):
        for request in "GETLK", "SETLK", "SETLKW":
            assert guest.error(request, node, handle, 1, start, end, kind) == "EINVAL"
    for kind in "READDIR", "READDIRPLUS":
        assert guest.error(kind, ROOT, 0, 0, 2**32 - 1, room=MIB) == "EINVAL"
        assert guest.error(kind, ROOT, 0, HUGE, PAGE, room=PAGE) == "EINVAL"


def test_bad_extended_attributes(guest):
    node = guest.lookup("file").node
    assert guest.error("GETXATTR", node, 2**32 - 1, "user.a") == "EINVAL"
    assert guest.error("LISTXATTR", node, 2**32 - 1) == "EINVAL"
    assert guest.error("GETXATTR", node, 0, "user." + "x" * 251) == "ERANGE"
    assert guest.error("GETXATTR", node, 0, b"user.a") == "EINVAL"
    for size, flags in (0, 0), (2, 0), (2**32 - 1, 0), (1, 4):
        assert guest.error("SETXATTR", node, size, flags, "user.a", b"x") == "EINVAL"
    assert guest.error("SETXATTR", node, 65537, 0, "user.a", data=bytes(65537)) == "E2BIG"


def test_a_request_without_room_for_its_reply_is_not_done(guest):
    node, handle, _ = guest.open("file")
    for kind, *request in [("MKDIR", ROOT, 0o755, "new"), ("OPEN", node), ("GETATTR", node),
                           ("CREATE", ROOT, os.O_RDWR, 0o644, "new"), ("LOOKUP", ROOT, "file"),
                           ("WRITE", node, handle, 0, 1, b"x"), ("SETATTR", node, SET_SIZE)]:
        short = guest.send(kind, *request, result_size=OPERATIONS[kind].result_size - 1)
        assert short.wait().error == "EINVAL" and not any(short.written()[16:])
    assert guest.error("READ", node, handle, 0, PAGE, room=PAGE - 1) == "EINVAL"
    assert guest.error("READLINK", guest.lookup("to-file").node, result_size=3) == "ERANGE"
    request = guest.lay_out("UNLINK", ROOT, "file")
    request.table[2].size = 15
    assert request.post().wait() is None and not any(request.written())
    assert guest.send("UNLINK", ROOT, "file", queue=HIGH_PRIORITY).wait() is None


def test_a_name_that_changes_while_it_is_checked(guest):
    """Another of the guest's CPUs keeps swapping a harmless name for one that leads outside."""
    names, running = [b"file\0".ljust(18, b"x"), b"../outside/secret\0"], True
    first = guest.lay_out("LOOKUP", ROOT, names[0])
    address, answers = first.table[1].address, set()
    expected = entry_of(first.post().wait().body).ino

    def swap():
        while running:
            guest.poke(address, random.choice(names))

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(2000):
            request = guest.lay_out("LOOKUP", ROOT, names[0])
            request.table[1].address = address
            error, body = request.post().wait()
            answers.add(error or entry_of(body).ino)
    finally:
        running = False
        swapper.join()
    # A mixture of the two names may not exist.
    assert answers - {"ENOENT"} == {expected, "EINVAL"}


def test_the_limit_on_nodes(start):
    guest = start("--max-inodes", 3)
    file, _ = guest.lookup("file"), guest.lookup("other")
    assert guest.error("LOOKUP", ROOT, "fifo") == "ENFILE"
    assert guest.error("MKDIR", ROOT, 0o755, "new") == "ENFILE"
    assert guest.error("CREATE", ROOT, os.O_RDWR, 0o644, "new") == "ENFILE"
    assert b"fifo" in guest.call("READDIRPLUS", ROOT, 0, 0, PAGE, room=PAGE)
    assert guest.lookup("file").node == file.node
    guest.forget(file.node, HUGE)
    assert stat.S_ISFIFO(guest.lookup("fifo").mode)


def test_the_limit_on_open_files(start):
    guest = start("--max-open-files", 4)
    node = guest.lookup("file").node
    replies = [request.wait() for request in [guest.send("OPEN", node) for _ in range(20)]]
    assert replies.count(Reply("ENFILE", b"")) == 16
    assert guest.error("CREATE", ROOT, os.O_RDWR, 0o644, "new") == "ENFILE"
    handle = next(struct.unpack_from("<Q", body)[0] for error, body in replies if not error)
    guest.call("RELEASE", node, handle)
    assert guest.read(guest.open("file"), 0, PAGE) == TEXT


@pytest.mark.parametrize("server", ["private", "writable"])
def test_read_only(start, serve, server):
    guest = start("--readonly", server=serve() if server == "writable" else None)
    file = guest.open("file", os.O_RDONLY | os.O_TRUNC | os.O_CREAT)
    for kind, request in ON_A_NAME.items():
        assert guest.error(*request("other", file.node)) == (None if kind == "LOOKUP" else "EROFS")
    for flags in os.O_WRONLY, os.O_RDWR, os.O_ACCMODE:
        assert guest.error("OPEN", file.node, flags) == "EROFS"
    for kind in "WRITE", "FALLOCATE", "COPY_FILE_RANGE":
        assert guest.error(kind, file.node, file.handle) == "EROFS"
    assert guest.error("TMPFILE", ROOT, os.O_RDWR, 0o644, "/") == "EROFS"
    assert guest.error("SETATTR", file.node, SET_SIZE) == "EROFS"
    assert guest.error("SETXATTR", file.node, 1, 0, "user.a", b"x") == "EROFS"
    assert guest.error("REMOVEXATTR", file.node, "user.a") == "EROFS"
    assert guest.read(file, 0, PAGE) == TEXT
