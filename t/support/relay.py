"""A relay between a mount and its server that watches, alters and cuts the conversation."""
import contextlib
import itertools
import threading

import processes
import wire
from listener import Listener, hang_up

NUMBERS = itertools.count()
RCHANGES = 209


def kinds_in(frame):
    """The kind of a request, or those of its steps."""
    message = wire.decode(frame)
    steps = wire.steps(message.data) if message.kind in ("Tchain", "Tordered") else [message]
    return [step.kind for step in steps]


class Relay(Listener):
    """Stands in for `server`. `requests` has the kinds in each request that it passed on.

    `budget`, if set, gives for each connection the bytes after which it is cut. `alter`, if set,
    maps each reply's bytes to those that the client gets. `offer`, if set, replaces the client's
    offer of the dialect. `reports` counts the batches of changes that the client has been sent."""

    def __init__(self, scratch, server, budget=None, offer=None):
        super().__init__(f"{scratch}/relay-{next(NUMBERS)}")
        self.offer = offer
        self.server, self.aname, self.budget, self.alter = server, server.aname, budget, None
        self.requests, self.connections, self.cuts, self.trap = [], 0, 0, None
        self.open = threading.Event()
        self.open.set()
        self.requests_pass = threading.Event()
        self.requests_pass.set()
        self.sockets = []
        self.reports, self.is_held, self.held_tags, self.held = 0, None, set(), []
        self.holds_reports, self.sending = False, threading.Lock()

    def interrupt(self):
        self.open.set()
        self.cut()

    def cut(self):
        for end in self.sockets:
            hang_up(end)

    @contextlib.contextmanager
    def outage(self):
        self.open.clear()
        self.cut()
        try:
            yield
        finally:
            self.open.set()

    def cut_at(self, kind, done):
        """Cuts at the next request with that kind in it, before or after the server has done it."""
        self.trap = kind, done

    def hold(self, is_held):
        """Keeps back the reply to each request from now on for whose bytes `is_held` is true."""
        self.is_held = is_held

    def stop_holding(self):
        """Keeps back no more replies, not even to requests that have passed. What it has kept stays
        until release()."""
        self.is_held = None
        with self.sending:
            self.held_tags.clear()

    @contextlib.contextmanager
    def holding_requests(self):
        self.requests_pass.clear()
        try:
            yield
        finally:
            self.requests_pass.set()

    @contextlib.contextmanager
    def holding_reports(self):
        self.holds_reports = True
        try:
            yield
        finally:
            self.holds_reports = False
            self.release(lambda frame: frame[4] == RCHANGES)

    def release(self, is_due=lambda frame: True):
        """Passes on replies that were kept back."""
        with self.sending:
            for frame in list(filter(is_due, self.held)):
                self.held.remove(frame)
                self.sockets[0].sendall(frame)
                self.reports += frame[4] == RCHANGES

    def round_trips(self):
        """The requests since the last call, less those that nobody waits for."""
        requests, self.requests = self.requests, []
        return [kinds for kinds in requests if kinds not in (["Tclunk"], ["Tchanges"], ["Tflush"])]

    def take(self, client):
        self.open.wait()
        with client, contextlib.suppress(OSError):
            with processes.connect(self.server.address) as server:
                self.converse(client, server)

    def converse(self, client, server):
        self.sockets, self.fatal_tag = [client, server], None
        self.left = self.budget() if self.budget else float("inf")
        self.connections += 1
        replies = threading.Thread(target=self.pump, args=(server, client, self.take_reply))
        replies.start()
        self.pump(client, server, self.take_request)
        replies.join()

    def pump(self, source, target, take):
        with source.makefile("rb") as reader, contextlib.suppress(OSError):
            while frame := wire.read_frame(reader):
                with self.sending if target is self.sockets[0] else contextlib.nullcontext():
                    frame, left = take(frame), self.left
                    if frame is None:
                        continue
                    self.left -= len(frame)
                    target.sendall(frame if len(frame) < left else frame[:max(left, 0)])
                if not 0 < len(frame) < left:
                    self.cuts += 1
                    break
        self.cut()

    def take_request(self, frame):
        self.requests_pass.wait()
        kinds = kinds_in(frame)
        if self.offer and kinds == ["Tversion"]:
            frame = wire.encode("Tversion", wire.NOTAG, wire.decode(frame).msize, self.offer)
        if self.trap and self.trap[0] in kinds:
            done, self.trap = self.trap[1], None
            if not done:
                return b""
            self.fatal_tag = frame[5:7]
        if self.is_held and self.is_held(frame):
            self.held_tags.add(frame[5:7])
        self.requests.append(kinds)
        return frame

    def take_reply(self, frame):
        if frame[5:7] == self.fatal_tag:
            return b""
        if frame[5:7] in self.held_tags or (self.holds_reports and frame[4] == RCHANGES):
            self.held_tags.discard(frame[5:7])
            self.held.append(frame)
            return None
        self.reports += frame[4] == RCHANGES
        return self.alter(frame) if self.alter else frame
