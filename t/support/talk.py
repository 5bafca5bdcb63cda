"""Paths instead of fid numbers, for tests that talk to a server directly."""
import contextlib
import itertools
import os

import pytest

import processes
import wire

READ, WRITE, BOTH, EXCLUSIVE, TRUNCATE, APPEND = 0, 1, 2, 0o200, 0o1000, 0o2000
MODE, UID, GID, SIZE, ATIME, MTIME, CTIME, ATIME_SET, MTIME_SET = (1 << bit for bit in range(9))
ROOT = 0


def errno_of(call, *values, **named):
    with pytest.raises(OSError) as caught:
        call(*values, **named)
    return caught.value.errno


def as_user(uid, groups=()):
    """A command prefix."""
    membership = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", membership]


@contextlib.contextmanager
def acting_as(uid):
    groups = os.getgroups()
    os.setgroups([])
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


def connect_as(uid, server):
    with acting_as(uid):
        return processes.connect(server.address)


class Talk(wire.Client):
    """A client that has attached fid ROOT."""

    def __init__(self, server, version=wire.PLAIN, uid=None, aname="", **options):
        peer = processes.connect(server.address) if hasattr(server, "address") else server
        super().__init__(peer, version, **options)
        self.fids = itertools.count(1)
        try:
            self.attach(ROOT, wire.NOFID, "", aname, os.geteuid() if uid is None else uid)
        except OSError:
            self.close()
            raise

    def find(self, path="", start=ROOT):
        names = path.split("/") if path else []
        fid = next(self.fids)
        assert len(self.walk(start, fid, names).qids) == len(names)
        return fid

    def open(self, path, flags=READ):
        fid = self.find(path)
        self.lopen(fid, flags)
        return fid

    def create(self, path, flags=BOTH, mode=0o644, gid=wire.NONUNAME):
        directory, _, name = path.rpartition("/")
        fid = self.find(directory)
        self.lcreate(fid, name, flags, mode, gid)
        return fid

    def stat(self, path):
        return self.getattr(self.find(path))

    def entries(self, fid, offset=0, count=8192, plus=False):
        found = []
        call, layout = (self.readdirplus, wire.ENTRY_PLUS) if plus else (self.readdir, wire.ENTRY)
        while batch := wire.records(layout, call(fid, offset, count).data):
            found += batch
            offset = batch[-1].offset
        return found

    def get_xattr(self, fid, name):
        value = next(self.fids)
        data = self.read(value, 0, 1 << 17).data if self.xattrwalk(fid, value, name).size else b""
        self.clunk(value)
        return data

    def set_xattr(self, fid, name, value, flags=0):
        writer = self.find(start=fid)
        self.xattrcreate(writer, name, len(value), flags)
        self.write(writer, 0, value)
        self.clunk(writer)

    def run_chain(self, *steps, uid=wire.NONUNAME, gid=0, groups=()):
        """Each step is ("Twalk", fid, ...). Returns the replies."""
        data = b"".join(wire.encode(kind, 0, *values) for kind, *values in steps)
        return wire.steps(self.chain(uid, gid, groups, data).data)
