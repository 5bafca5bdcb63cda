"""Plays the VMM and the guest's driver to a vhost-user-fs back end, through t/bench/ring.

A request can be changed in the guest's memory before and after it is posted."""
import collections
import ctypes
import errno
import functools
import itertools
import os
import pathlib
import re
import socket
import struct
import time
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_uint16, c_uint32, c_uint64, c_void_p

import processes
from virtiofsd import family

HIGH_PRIORITY, REQUESTS = 0, 1
MEMORY_START, PAGE, ROOT = 1 << 32, 4096, 1
NEXT, WRITABLE, INDIRECT = 1, 2, 4
INIT_FLAGS = 0x7bfffffb  # DRIVER_INIT_FLAGS
DIRECT_IO, KEEP_CACHE, NOFLUSH = 1, 2, 32
END = (1 << 63) - 1  # of a lock on the whole file
TIMEOUT_MS = 30000
GET_FEATURES = 1


def structure(*groups):
    """structure((c_int, "a b"), ...) is a C struct with those members."""
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


Descriptor = structure((c_uint64, "address"), (c_uint32, "size"), (c_uint16, "flags next"))
Used = structure((c_uint32, "head size"))
InHeader = structure((c_uint32, "size opcode"), (c_uint64, "unique node"))
Queue = structure((c_uint, "size"), (POINTER(Descriptor), "descriptors"),
                  (POINTER(c_uint16), "avail used"), (c_int, "kick call"),
                  (c_uint16, "posted taken"))
Vmm = structure((c_int, "socket memory_fd"), (c_void_p, "memory"), (c_uint64, "memory_size"),
                (Queue * 2, "queues"))
Region = structure((c_uint64, "start size"))
DriverRequest = structure((c_uint64, "unique node"), (c_uint32, "opcode uid gid pid"),
                          (c_char_p, "arguments"),
                          (c_uint32, "argument_size result_size data_size reply_data_size"))

ATTRIBUTES = "ino size blocks atime mtime ctime mode nlink uid gid"
Attributes = collections.namedtuple("Attributes", f"seconds {ATTRIBUTES}")
Entry = collections.namedtuple("Entry", f"node name_seconds seconds {ATTRIBUTES}")
File = collections.namedtuple("File", "node handle flags")
Reply = collections.namedtuple("Reply", "error body")  # the error is a name such as "EIO", or None

# The opcode, the fixed arguments as in <linux/fuse.h>, and the size of the fixed results.
Operation = collections.namedtuple("Operation", "opcode arguments result_size")
OPERATIONS = {name: Operation(*row) for name, row in {
    "LOOKUP": (1, "", 128), "FORGET": (2, "Q", 0), "GETATTR": (3, "I4xQ", 104),
    "SETATTR": (4, "I4xQQ44xI16x", 104), "READLINK": (5, "", 4095), "SYMLINK": (6, "", 128),
    "MKNOD": (8, "II8x", 128), "MKDIR": (9, "I4x", 128), "UNLINK": (10, "", 0),
    "RMDIR": (11, "", 0), "RENAME": (12, "Q", 0), "LINK": (13, "Q", 128), "OPEN": (14, "I4x", 16),
    "READ": (15, "QQI12xI4x", 0), "WRITE": (16, "QQI12xI4x", 8), "STATFS": (17, "", 80),
    "RELEASE": (18, "Q16x", 0), "FSYNC": (20, "Q8x", 0), "SETXATTR": (21, "II", 0),
    "GETXATTR": (22, "I4x", 8), "LISTXATTR": (23, "I4x", 8), "REMOVEXATTR": (24, "", 0),
    "FLUSH": (25, "Q8xQ", 0), "INIT": (26, "IIII48x", 64), "OPENDIR": (27, "I4x", 16),
    "READDIR": (28, "QQI20x", 0), "RELEASEDIR": (29, "Q16x", 0), "FSYNCDIR": (30, "Q8x", 0),
    "GETLK": (31, "QQQQI4xI4x", 24), "SETLK": (32, "QQQQI4xI4x", 0),
    "SETLKW": (33, "QQQQI4xI4x", 0), "CREATE": (35, "II8x", 144), "DESTROY": (38, "", 0),
    "IOCTL": (39, "Q4xI16x", 16), "BATCH_FORGET": (42, "I4x", 0), "FALLOCATE": (43, "QQQI4x", 0),
    "READDIRPLUS": (44, "QQI20x", 0), "RENAME2": (45, "QI4x", 0), "LSEEK": (46, "QQI4x", 8),
    "COPY_FILE_RANGE": (47, "QQQQQQ8x", 8), "SYNCFS": (50, "8x", 0), "TMPFILE": (51, "II8x", 144),
}.items()}


def pack(kind, *values):
    """Numbers are the fixed arguments, and 0 where they run out. After them come strings, which
    get a NUL, and bytes."""
    layout = struct.Struct("<" + OPERATIONS[kind].arguments)
    numbers = [value for value in values if isinstance(value, int)]
    numbers += layout.unpack(bytes(layout.size))[len(numbers):]
    return layout.pack(*numbers) + b"".join(
        value.encode() + b"\0" if isinstance(value, str) else value
        for value in values if not isinstance(value, int))


def entry_of(body):
    node, name_seconds, seconds, name_nanoseconds, nanoseconds, *attributes = \
        struct.unpack_from("<Q8xQQII6Q12x4I", body)
    return Entry(node, name_seconds + name_nanoseconds / 1e9, seconds + nanoseconds / 1e9,
                 *attributes)


@functools.cache
def library():
    loaded = ctypes.CDLL(processes.program("t/bench/ring/ring.so"))
    loaded.driver_page.restype = c_uint64
    loaded.queue_take.restype = ctypes.c_bool
    return loaded


class Request:
    """`descriptor` is its head in the ring, and `table` the indirect table that this names."""

    def __init__(self, guest, queue, head, unique):
        self.guest, self.queue, self.head, self.unique = guest, queue, head, unique
        self.descriptor = guest.queues[queue].descriptors[head]
        self.table = guest.at(self.descriptor.address, Descriptor * (self.descriptor.size // 16))
        self.header = guest.at(self.table[0].address, InHeader)
        self.room = [(part.address, part.size) for part in self.table if part.flags & WRITABLE]
        self.used_size = None

    def post(self):
        self.guest.post(self.head, queue=self.queue)
        return self

    def is_done(self):
        while self.guest.take(self.queue, 0):
            pass
        return self.used_size is not None

    def written(self):
        """All that is in the room for the reply."""
        return b"".join(self.guest.peek(*part) for part in self.room)

    def wait(self):
        """The reply, or None if the chain came back with none."""
        while self.used_size is None:
            assert self.guest.take(self.queue, TIMEOUT_MS), "the back end does not answer"
        if self.used_size == 0:
            return None
        written = self.written()
        size, error, unique = struct.unpack_from("<IiQ", written)
        assert (size, unique) == (self.used_size, self.unique) and size <= len(written)
        assert error == 0 or size == 16
        return Reply(errno.errorcode[-error] if error else None, written[16:size])


class Guestless:
    """Connects to a back end's socket, and sends nothing before boot() or the like."""

    def __init__(self, daemon, queue_size=128):
        self.daemon, self.socket = daemon, processes.connect(str(daemon.socket))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO,
                               struct.pack("ll", TIMEOUT_MS // 1000, 0))
        self.vmm, self.uniques, self.pending = Vmm(), itertools.count(2, 2), [{}, {}]
        self.queues = self.vmm.queues
        self.heads = [itertools.cycle(range(queue_size)) for _ in self.queues]
        self.control("open", self.socket.fileno(), queue_size)

    def close(self):
        self.socket.close()
        library().vmm_close(byref(self.vmm))

    def control(self, name, *arguments):
        """Calls vmm_NAME."""
        result = getattr(library(), f"vmm_{name}")(byref(self.vmm), *arguments)
        if result < 0:
            raise OSError(-result, f"vmm_{name}: {os.strerror(-result)}")
        return result

    def boot(self):
        self.control("boot")
        return self

    def reset(self):
        self.control("reset")
        self.pending = [{}, {}]

    def stop(self):
        """Returns what resume() takes."""
        return [self.control("stop_queue", index) for index in (HIGH_PRIORITY, REQUESTS)]

    def resume(self, bases):
        for index, base in enumerate(bases):
            self.control("start_queue", index, base)

    def share(self, *cuts, holes=()):
        """A memory table with the memory cut at those addresses, less the parts that start at
        `holes`."""
        edges = [MEMORY_START, *sorted(cuts), MEMORY_START + self.vmm.memory_size]
        regions = [Region(start, end - start) for start, end in zip(edges, edges[1:])
                   if start not in holes]
        self.control("share", (Region * len(regions))(*regions), len(regions))

    def at(self, address, kind):
        """A ctypes object in the guest's memory."""
        assert 0 <= address - MEMORY_START <= self.vmm.memory_size - ctypes.sizeof(kind)
        return kind.from_address(self.vmm.memory + address - MEMORY_START)

    def peek(self, address, size):
        return os.pread(self.vmm.memory_fd, size, address - MEMORY_START)

    def poke(self, address, data):
        os.pwrite(self.vmm.memory_fd, data, address - MEMORY_START)

    def snapshot(self):
        """Every page of the guest's memory that is not all zero, by address."""
        pages, fd, at = {}, self.vmm.memory_fd, 0
        try:
            while True:
                at = os.lseek(fd, at, os.SEEK_DATA)
                if (page := os.pread(fd, PAGE, at)) != bytes(PAGE):
                    pages[MEMORY_START + at] = page
                at += PAGE
        except OSError as error:
            assert error.errno == errno.ENXIO
        return pages

    def post(self, *heads, queue=REQUESTS):
        for head in heads:
            library().queue_post(byref(self.queues[queue]), head)
        library().queue_publish(byref(self.queues[queue]))

    def take(self, queue, milliseconds):
        used = Used()
        if not library().queue_take(byref(self.queues[queue]), byref(used), milliseconds):
            return False
        self.pending[queue].pop(used.head).used_size = used.size
        return True

    def lay_out(self, kind, node, *values, arguments=None, data=b"", room=0, result_size=None,
                pid=100, ids=processes.SERVED, queue=REQUESTS):
        """A request that has not been posted. `data` and `room` are in pages."""
        operation, unique = OPERATIONS[kind], next(self.uniques)
        assert len(self.pending[queue]) < self.queues[queue].size
        head = next(head for head in self.heads[queue] if head not in self.pending[queue])
        arguments = pack(kind, *values) if arguments is None else arguments
        result_size = operation.result_size if result_size is None else result_size
        library().driver_lay_out(byref(self.vmm), queue, head, byref(DriverRequest(
            unique, node, operation.opcode, *ids, pid, arguments, len(arguments),
            result_size, len(data), room)))
        for at in range(0, len(data), PAGE):
            self.poke(library().driver_page(byref(self.vmm), queue, head, at // PAGE),
                      data[at:at + PAGE])
        request = self.pending[queue][head] = Request(self, queue, head, unique)
        return request

    def send(self, *request, **options):
        return self.lay_out(*request, **options).post()

    def error(self, *request, **options):
        return self.send(*request, **options).wait().error

    def call(self, *request, **options):
        """The body of a reply that must be no error."""
        reply = self.send(*request, **options).wait()
        assert reply.error is None, f"{request[0]}: {reply.error}"
        return reply.body

    def mount(self, flags=INIT_FLAGS):
        """Returns the flags that the back end has taken."""
        return struct.unpack_from("<12xI", self.call("INIT", 0, 7, 37, 128 << 10, flags))[0]

    def lookup(self, name, parent=ROOT):
        return entry_of(self.call("LOOKUP", parent, name))

    def forget(self, node, count):
        assert self.send("FORGET", node, count, queue=HIGH_PRIORITY).wait() is None

    def getattr(self, node):
        seconds, nanoseconds, *rest = struct.unpack_from("<QI4x6Q12x4I", self.call("GETATTR", node))
        return Attributes(seconds + nanoseconds / 1e9, *rest)

    def open(self, name, flags=os.O_RDWR):
        node = self.lookup(name).node
        return File(node, *struct.unpack_from("<QI", self.call("OPEN", node, flags)))

    def release(self, file):
        self.call("RELEASE", file.node, file.handle)

    def reading(self, file, offset, size, flags=0):
        return self.lay_out("READ", file.node, file.handle, offset, size, flags, room=size)

    def writing(self, file, offset, data, flags=0):
        return self.lay_out("WRITE", file.node, file.handle, offset, len(data), flags, data=data)

    def locking(self, file, owner, kind="SETLK"):
        """For a write lock on all of the file."""
        return self.lay_out(kind, file.node, file.handle, owner, 0, END, 1)

    def read(self, file, offset, size):
        return self.call("READ", file.node, file.handle, offset, size, room=size)

    def message(self, request, body=b"", fds=(), flags=1, size=None):
        """Sends any vhost-user message."""
        header = struct.pack("<III", request, flags, len(body) if size is None else size)
        socket.send_fds(self.socket, [header + body], fds)

    def ask(self, request, body=b"", **options):
        self.message(request, body, **options)
        answered, flags, size = struct.unpack("<III", self.socket.recv(12, socket.MSG_WAITALL))
        assert (answered, flags) == (request, 5)
        return self.socket.recv(size, socket.MSG_WAITALL)

    def settle(self):
        """Returns once the back end's event loop has dealt with what was ready for it."""
        for _ in range(3):
            self.ask(GET_FEATURES)

    def assert_serves(self):
        self.call("STATFS", ROOT)


def switches_if_asleep(pids):
    """How often each of their threads has been switched out, or None unless all are asleep."""
    try:
        text = "".join(status.read_text() for pid in pids
                       for status in pathlib.Path(f"/proc/{pid}/task").glob("*/status"))
    except (FileNotFoundError, ProcessLookupError):  # a thread has just ended
        return None
    is_asleep = set(re.findall(r"^State:\s+(.)", text, re.M)) == {"S"}
    return re.findall(r"ctxt_switches:\s+(\d+)", text) if is_asleep else None


def await_sleep(daemon, seconds=0.2):
    """Waits until it and its children have slept through that long, which they never do if one
    spins or polls."""
    pids, last, since = family(daemon.pid), None, time.monotonic()

    def has_slept():
        nonlocal last, since
        time.sleep(seconds / 10)
        now = switches_if_asleep(pids)
        if now is None or now != last:
            last, since = now, time.monotonic()
        return time.monotonic() - since > seconds
    processes.wait_for(has_slept, "the daemon to sleep")
