"""A second implementation of the protocol, from its specification, for tests to speak directly."""
import errno
import struct
import types

NOTAG = 0xFFFF
NOFID = NONUNAME = 0xFFFFFFFF
PLAIN = "9P2000.L"
DIALECT = "9P2000.L.ninepin.1"
DIALECT_2 = "9P2000.L.ninepin.2"
RLERROR = 7
ACCESS, FFLUSH, BARRIER, UMASK, CLOSE_WRITE, TMPFILE, SYNCFS, HOST_GROUPS = (
    1 << bit for bit in range(8))
FEATURES = ACCESS | FFLUSH | BARRIER | UMASK | CLOSE_WRITE | TMPFILE | SYNCFS | HOST_GROUPS
EVENTS = 0x100  # apart from the others, as it changes the records of Rchanges
ORDER = 0x200  # likewise, as it changes when writes run
GROUPS_OF_HOST = [0xFFFFFFFF]

# A field is NAME:KIND. Kinds: 1, 2, 4, 8 integers; s string; q qid; d counted data; u 16 bytes;
# and a kind followed by * for a list with a 2-byte count.
ATTRIBUTES = ("valid:8 qid:q mode:4 uid:4 gid:4 nlink:8 rdev:8 size:8 blksize:8 blocks:8 atime:8 "
              "atime_ns:8 mtime:8 mtime_ns:8 ctime:8 ctime_ns:8 btime:8 btime_ns:8 gen:8 "
              "data_version:8")
ENTRY = "qid:q offset:8 type:1 name:s"
ENTRY_PLUS = f"{ENTRY} {ATTRIBUTES}"
CHANGE = f"cookie:8 what:1 name:s {ATTRIBUTES}"
EVENT = f"{CHANGE} events:2 move:4"
EXPORT = "flags:4 aname:s"
RANGE = "start:8 length:8 proc_id:4 client_id:s"
MESSAGES = {  # name: (type, request, reply)
    "statfs": (8, "fid:4", "type:4 bsize:4 blocks:8 bfree:8 bavail:8 files:8 ffree:8 fsid:8 "
               "namelen:4"),
    "lopen": (12, "fid:4 flags:4", "qid:q iounit:4"),
    "lcreate": (14, "fid:4 name:s flags:4 mode:4 gid:4", "qid:q iounit:4"),
    "symlink": (16, "fid:4 name:s target:s gid:4", "qid:q"),
    "mknod": (18, "fid:4 name:s mode:4 major:4 minor:4 gid:4", "qid:q"),
    "rename": (20, "fid:4 newdfid:4 name:s", ""),
    "readlink": (22, "fid:4", "target:s"),
    "getattr": (24, "fid:4 mask:8", ATTRIBUTES),
    "setattr": (26, "fid:4 valid:4 mode:4 uid:4 gid:4 size:8 atime:8 atime_ns:8 mtime:8 mtime_ns:8",
                ""),
    "xattrwalk": (30, "fid:4 newfid:4 name:s", "size:8"),
    "xattrcreate": (32, "fid:4 name:s size:8 flags:4", ""),
    "readdir": (40, "fid:4 offset:8 count:4", "data:d"),
    "fsync": (50, "fid:4 datasync:4", ""),
    "lock": (52, f"fid:4 type:1 flags:4 {RANGE}", "status:1"),
    "getlock": (54, f"fid:4 type:1 {RANGE}", f"type:1 {RANGE}"),
    "link": (70, "fid:4 source:4 name:s", ""),
    "mkdir": (72, "fid:4 name:s mode:4 gid:4", "qid:q"),
    "renameat": (74, "fid:4 oldname:s newdfid:4 newname:s", ""),
    "unlinkat": (76, "fid:4 name:s flags:4", ""),
    "version": (100, "msize:4 version:s", "msize:4 version:s"),
    "auth": (102, "afid:4 uname:s aname:s n_uname:4", "qid:q"),
    "attach": (104, "fid:4 afid:4 uname:s aname:s n_uname:4", "qid:q"),
    "flush": (108, "oldtag:2", ""),
    "walk": (110, "fid:4 newfid:4 names:s*", "qids:q*"),
    "read": (116, "fid:4 offset:8 count:4", "data:d"),
    "write": (118, "fid:4 offset:8 data:d", "count:4"),
    "clunk": (120, "fid:4", ""),
    "remove": (122, "fid:4", ""),
    "chain": (200, "uid:4 gid:4 groups:4* data:d", "data:d"),
    "session": (202, "id:8", "id:8 flags:4 boot_id:u"),
    "readdirplus": (204, "fid:4 offset:8 count:4", "data:d"),
    "watch": (206, "fid:4 cookie:8", "vouched:1"),
    "changes": (208, "count:4", "data:d"),
    "append": (210, "fid:4 data:d", "count:4"),
    "fallocate": (212, "fid:4 mode:4 offset:8 length:8", ""),
    "seek": (214, "fid:4 offset:8 whence:4", "offset:8"),
    "copy": (216, "fid:4 offset:8 target:4 target_offset:8 length:8", "size:8"),
    "renameat2": (218, "fid:4 oldname:s newdfid:4 newname:s flags:4", ""),
    "status": (220, "count:4", "data:d"),
    "resume": (222, "fid:4 features:8 secret:u boot_id:u",
               "flags:4 predecessor:1 time:8 features:8 secret:u boot_id:u"),
    "access": (224, "fid:4 mode:4", ""),
    "fflush": (226, "fid:4", ""),
    "barrier": (228, "", ""),
    "tmpfile": (230, "fid:4 flags:4 mode:4 gid:4", "qid:q iounit:4"),
    "ordered": (234, "uid:4 gid:4 groups:4* data:d", "data:d"),
    "exports": (236, "count:4", "data:d"),
    "disconnect": (238, "id:8", ""),
    "syncfs": (232, "fid:4", ""),
}
TYPES = {RLERROR: ("Rlerror", "ecode:4")}
for _name, (_type, _request, _reply) in MESSAGES.items():
    TYPES[_type], TYPES[_type + 1] = ("T" + _name, _request), ("R" + _name, _reply)
NUMBERS = {name: number for number, (name, _) in TYPES.items()}


def pack_field(kind, value):
    if kind.endswith("*"):
        return pack_field("2", len(value or ())) + b"".join(pack_field(kind[0], item)
                                                            for item in value or ())
    if kind in "sd":
        data = value.encode(errors="surrogateescape") if isinstance(value, str) else value or b""
        return pack_field("2" if kind == "s" else "4", len(data)) + data
    if kind == "q":
        return struct.pack("<BIQ", *(value or (0, 0, 0)))
    if kind == "u":
        return value or bytes(16)
    return (value or 0).to_bytes(int(kind), "little")


def pack(layout, *values, **named):
    """Fields by position, then by name; the rest are zero or empty."""
    fields = [field.split(":") for field in layout.split()]
    assert len(values) <= len(fields) and set(named) <= {name for name, _ in fields}
    named.update(zip((name for name, _ in fields), values))
    return b"".join(pack_field(kind, named.get(name)) for name, kind in fields)


def unpack_field(kind, data, at):
    if kind.endswith("*"):
        count, at = unpack_field("2", data, at)
        items = []
        for _ in range(count):
            item, at = unpack_field(kind[0], data, at)
            items.append(item)
        return items, at
    if kind == "q":
        return struct.unpack_from("<BIQ", data, at), at + 13
    if kind in "sd":
        size, at = unpack_field("2" if kind == "s" else "4", data, at)
    else:
        size = 16 if kind == "u" else int(kind)
    value = data[at:at + size]
    assert len(value) == size, "message cut short"
    if kind == "s":
        value = value.decode(errors="surrogateescape")
    return int.from_bytes(value, "little") if kind.isdigit() else value, at + size


def unpack(layout, data, at=0):
    record = types.SimpleNamespace()
    for name, kind in (field.split(":") for field in layout.split()):
        value, at = unpack_field(kind, data, at)
        setattr(record, name, value)
    return record, at


def records(layout, data):
    """The entries or changes in a payload."""
    found, at = [], 0
    while at < len(data):
        record, at = unpack(layout, data, at)
        found.append(record)
    return found


def encode(kind, tag, /, *values, **named):
    """encode("Twalk", 1, fid, newfid, ["a"])"""
    body = pack(TYPES[NUMBERS[kind]][1], *values, **named)
    return struct.pack("<IBH", 7 + len(body), NUMBERS[kind], tag) + body


def decode(data):
    """A message's fields, with `kind` ("Rwalk") and `tag`."""
    _, number, tag = struct.unpack_from("<IBH", data)
    message, end = unpack(TYPES[number][1], data, 7)
    assert end == len(data), "bytes after the message"
    message.kind, message.tag = TYPES[number][0], tag
    return message


def steps(data):
    """The messages in a chain's payload."""
    found = []
    while data:
        size = int.from_bytes(data[:4], "little")
        found.append(decode(data[:size]))
        data = data[size:]
    return found


def read_frame(reader):
    """One message's bytes from a buffered reader, or None at the end of the stream."""
    try:
        head = reader.read(4)
        size = int.from_bytes(head, "little")
        frame = head + reader.read(max(size - 4, 0))
    except ConnectionResetError:
        return None
    return frame if len(head) == 4 and len(frame) == size else None


class Client:
    """client.walk(0, 1, ["a"]) makes one call, and raises OSError for Rlerror."""

    def __init__(self, peer, version=PLAIN, msize=(1 << 20) + 24):
        self.socket = peer
        self.socket.settimeout(60)
        self.reader = peer.makefile("rb")
        if version:
            self.send("Tversion", NOTAG, msize, version)
            self.agreed = self.receive()

    def send(self, kind, tag, /, *values, **named):
        self.socket.sendall(encode(kind, tag, *values, **named))

    def receive(self):
        frame = read_frame(self.reader)
        return frame and decode(frame)

    def __getattr__(self, operation):
        if operation not in MESSAGES:
            raise AttributeError(operation)

        def call(*values, **named):
            self.send("T" + operation, 0, *values, **named)
            reply = self.receive()
            assert reply, "the server closed the connection"
            if reply.kind == "Rlerror":
                raise OSError(reply.ecode, errno.errorcode.get(reply.ecode, "?"))
            assert (reply.kind, reply.tag) == ("R" + operation, 0)
            return reply
        return call

    def close(self):
        self.reader.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
