"""A 9P server with one file, for ninepin-verify to write to and for a test to meddle with."""
import wire
from liar import Liar
from verifier import verify

BLOCK, SIZE = 4096, 64 * 4096


class Disk(Liar):
    """Keeps what is written to its one file, "f". A write that gets an error leaves rubbish."""

    def __init__(self, path, **lies):
        self.data, self.directory_syncs = bytearray(), 0
        super().__init__(path, {"f": self.data}, **lies)

    def answer(self, request):
        """Syncs of the directory are counted apart, and are not lied about."""
        if request.kind == "Tfsync" and self.fids[request.fid] is self.tree:
            self.directory_syncs += 1
            return wire.encode("Rfsync", request.tag)
        return super().answer(request)

    def on_read(self, request):
        return {"data": bytes(self.data[request.offset:request.offset + request.count])}

    def on_write(self, request):
        return {"count": self.store(request.offset, request.data)}

    def store(self, offset, data):
        self.data.extend(bytes(max(0, offset + len(data) - len(self.data))))
        self.data[offset:offset + len(data)] = data
        return len(data)

    def count(self, kind):
        return self.kinds().count(kind)

    def verify(self, *words, **options):
        return verify("--server", self.address, f"--size={SIZE}", *words, "f", **options)
