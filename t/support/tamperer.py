"""A real server with a fault: a relay that changes or answers some requests of plain 9P2000.L."""
import wire
from relay import Relay


class Tamperer(Relay):
    """A lie such as link=f is called as f(request). It returns None to pass the request on, with
    any changes that it has made to it; or the reply's fields or an error number, and then the
    server never sees it. after_read=f gets (request, reply), and may change the reply.

    A request with a fid also has that fid's `path`."""

    def __init__(self, scratch, server, **lies):
        super().__init__(scratch, server, offer=wire.PLAIN)
        self.lies, self.paths, self.asked = lies, {}, {}

    def follow(self, request):
        if request.kind == "Tattach":
            self.paths[request.fid] = ""
        request.path = self.paths.get(getattr(request, "fid", None))
        if request.kind == "Twalk":
            self.paths[request.newfid] = "/".join([request.path, *request.names])
        elif request.kind == "Tlcreate":
            self.paths[request.fid] += "/" + request.name

    def take_request(self, frame):
        request = wire.decode(super().take_request(frame))
        self.follow(request)
        answer = self.lies.get(request.kind[1:], lambda _: None)(request)
        if answer is None:
            self.asked[request.tag] = request
            return encode(request)
        with self.sending:
            self.sockets[0].sendall(
                wire.encode("Rlerror", request.tag, answer) if isinstance(answer, int)
                else wire.encode(f"R{request.kind[1:]}", request.tag, **answer))
        return None

    def take_reply(self, frame):
        reply = wire.decode(frame)
        self.lies.get(f"after_{reply.kind[1:]}", lambda *_: None)(self.asked[reply.tag], reply)
        return encode(reply)


def encode(message):
    fields = {name: value for name, value in vars(message).items()
              if name not in ("kind", "tag", "path")}
    return wire.encode(message.kind, message.tag, **fields)
