"""A small in-memory 9P server whose answers a test replaces with lies."""
import contextlib
import errno
import stat

import wire
from listener import Listener


class Link(str):
    """A symbolic link in a tree. Directories are dicts and files are bytes."""


def mode_of(node):
    if isinstance(node, dict):
        return stat.S_IFDIR | 0o755
    return stat.S_IFLNK | 0o777 if isinstance(node, Link) else stat.S_IFREG | 0o644


def qid_of(node):
    return (0x80 if isinstance(node, dict) else 2 if isinstance(node, Link) else 0, 0, id(node))


def entries(names, first_offset=1):
    return b"".join(wire.pack(wire.ENTRY, offset=offset, name=name)
                    for offset, name in enumerate(names, first_offset))


class Liar(Listener):
    """Serves `tree` on a unix socket, to one client at a time.

    A lie such as read=f is called as f(request, honest_answer). An answer is a dict of the reply's
    fields, an error number, raw bytes to send, or None for silence. Requests are answered in
    batches of whatever has arrived, last first; `largest_batch` tells how many that was."""

    def __init__(self, path, tree, **lies):
        super().__init__(path)
        self.tree, self.lies = tree, lies
        self.fids, self.requests, self.largest_batch = {}, [], 0

    def take(self, peer):
        with peer as self.peer, contextlib.suppress(ConnectionError):
            self.converse()

    def converse(self):
        pending = b""
        while data := self.peer.recv(1 << 22):
            pending += data
            batch = []
            while len(pending) >= max(4, size := int.from_bytes(pending[:4], "little")):
                batch.append(wire.decode(pending[:size]))
                pending = pending[size:]
            self.largest_batch = max(self.largest_batch, len(batch))
            self.peer.sendall(b"".join(self.answer(request) for request in reversed(batch)))

    def answer(self, request):
        name = request.kind[1:]
        self.requests.append(request)
        answer = getattr(self, f"on_{name}", lambda _: {})(request)
        if name in self.lies:
            answer = self.lies[name](request, answer)
        if isinstance(answer, dict):
            return wire.encode(f"R{name}", request.tag, **answer)
        if isinstance(answer, int):
            return wire.encode("Rlerror", request.tag, answer)
        return answer or b""

    def kinds(self):
        return [request.kind for request in self.requests]

    def on_version(self, request):
        return {"msize": request.msize, "version": request.version}

    def on_attach(self, request):
        self.fids[request.fid] = self.tree
        return {"qid": qid_of(self.tree)}

    def on_walk(self, request):
        node, qids = self.fids[request.fid], []
        for name in request.names:
            if name not in node:
                return errno.ENOENT
            node = node[name]
            qids.append(qid_of(node))
        self.fids[request.newfid] = node
        return {"qids": qids}

    def on_getattr(self, request):
        node = self.fids[request.fid]
        return {"valid": 0x7ff, "qid": qid_of(node), "mode": mode_of(node), "size": len(node)}

    def on_readdir(self, request):
        return {"data": b"" if request.offset else entries(self.fids[request.fid])}

    def on_readlink(self, request):
        return {"target": self.fids[request.fid]}

    def on_read(self, request):
        return {"data": self.fids[request.fid][request.offset:request.offset + request.count]}

    def on_lcreate(self, request):
        self.fids[request.fid][request.name] = b""
        return {}

    def on_write(self, request):
        return {"count": len(request.data)}

    def on_clunk(self, request):
        del self.fids[request.fid]
        return {}
