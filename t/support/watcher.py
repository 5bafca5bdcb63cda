"""A recursive inotify watcher, which runs the same way on the host, on a mount and in a guest.

Usage: watcher.py TOP REPORTS

It keeps a copy of the tree, and looks at a file again only if an event has named it. When a file
round-N is made in TOP, it writes the copy and the events since the last round to REPORTS/N."""
import contextlib
import ctypes
import json
import os
import select
import stat
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
KINDS = {"MODIFY": 0x2, "ATTRIB": 0x4, "CLOSE_WRITE": 0x8, "MOVED_FROM": 0x40, "MOVED_TO": 0x80,
         "CREATE": 0x100, "DELETE": 0x200, "DELETE_SELF": 0x400, "MOVE_SELF": 0x800,
         "OVERFLOW": 0x4000}
IN_ISDIR, IN_EXCL_UNLINK = 0x40000000, 0x4000000


class Inotify:
    """Events are (watch descriptor, kind, name, cookie). A directory's name ends in a slash."""

    def __init__(self):
        self.fd = LIBC.inotify_init1(os.O_CLOEXEC)
        assert self.fd >= 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.fd)

    def add(self, path):
        mask = sum(KINDS.values()) - KINDS["OVERFLOW"] | IN_EXCL_UNLINK
        wd = LIBC.inotify_add_watch(self.fd, os.fsencode(path), mask)
        assert wd >= 0, f"{path}: {os.strerror(ctypes.get_errno())}"
        return wd

    def read(self, seconds=None):
        data = os.read(self.fd, 1 << 20) if select.select([self.fd], [], [], seconds)[0] else b""
        events, at = [], 0
        while at < len(data):
            wd, mask, cookie, size = struct.unpack_from("iIII", data, at)
            name = os.fsdecode(data[at + 16:at + 16 + size].rstrip(b"\0"))
            name += "/" if name and mask & IN_ISDIR else ""
            events += [(wd, kind, name, cookie) for kind, bit in KINDS.items() if mask & bit]
            at += 16 + size
        return events


def describe(path):
    mode = os.lstat(path).st_mode
    if stat.S_ISREG(mode):
        with open(path, errors="replace") as file:
            return f"{mode:o} {file.read()}"
    return f"{mode:o} {os.readlink(path) if stat.S_ISLNK(mode) else ''}"


class Node:
    def __init__(self):
        self.description = self.children = None  # until they have been looked at


class Watcher:
    def __init__(self, top):
        self.top, self.inotify, self.root = top, Inotify(), Node()
        self.directories, self.moving, self.events = {}, {}, []

    def catch_up(self, node, path, tree):
        node.description = node.description or describe(path)
        tree[os.path.relpath(path, self.top)] = node.description
        if node.children is None and node.description.startswith("4"):
            self.directories[self.inotify.add(path)] = node, os.path.relpath(path, self.top)
            node.children = {name: Node() for name in os.listdir(path)}
        for name, child in (node.children or {}).items():
            self.catch_up(child, f"{path}/{name}", tree)

    def take(self, wd, kind, name, cookie):
        """An event is listed under the path that its directory had when that was first watched."""
        directory, path = self.directories[wd]
        self.events.append([kind, f"{path}/{name}".removeprefix("./"), cookie])
        name = name.rstrip("/")
        if kind == "CREATE":
            directory.children[name] = Node()
        elif kind == "MOVED_TO":
            directory.children[name] = self.moving.pop(cookie, None) or Node()
        elif kind in ("DELETE", "MOVED_FROM"):
            self.moving[cookie] = directory.children.pop(name)
        elif name:
            directory.children[name].description = None
        elif kind == "ATTRIB":
            directory.description = None
        # As real watchers do, and in a race with the events that follow. It is not kept.
        with contextlib.suppress(OSError):
            os.lstat(f"{self.top}/{path}/{name}")

    def report(self, file):
        tree = {}
        self.catch_up(self.root, self.top, tree)
        with open(f"{file}.new", "w") as new:
            json.dump({"tree": tree, "events": self.events}, new)
        os.rename(f"{file}.new", file)
        self.events = []

    def run(self, reports):
        self.report(f"{reports}/0")
        while True:
            for wd, kind, name, cookie in self.inotify.read():
                if not name.startswith("round-"):
                    self.take(wd, kind, name, cookie)
                elif kind == "CREATE":
                    self.report(f"{reports}/{name.removeprefix('round-')}")


if __name__ == "__main__":
    Watcher(sys.argv[1]).run(sys.argv[2])
