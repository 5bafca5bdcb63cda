"""A QEMU guest with a ninepin-virtiofsd for each tag. All of it needs root."""
import contextlib
import os
import pathlib
import tempfile

import pytest

import qemu
from processes import BUILD, run
from virtiofsd import Virtiofsd
from workloads import Work


def skip_unless_possible(series):
    if need := "root" if os.geteuid() != 0 else qemu.lacking(series):
        pytest.skip(f"needs {need}")


class Vm(contextlib.ExitStack):
    """Call attach() for each device, then boot(). The share `tag` is top/TAG on the host and
    /mnt/TAG in the guest.

    The guest also has `top` on /host, uncached, through QEMU's own 9P server. So a script can have
    a process of the host change a file, and look at the share a moment later."""

    def __init__(self, series):
        super().__init__()
        skip_unless_possible(series)
        self.series, self.daemons = series, {}
        self.top = pathlib.Path(tempfile.mkdtemp(prefix="ninepin-"))
        self.callback(run, "rm", "-rf", "--one-file-system", self.top)
        self.top.chmod(0o755)

    def export(self, tag, owner=0):
        (self.top / tag).mkdir()
        os.chown(self.top / tag, owner, owner)
        return self.top / tag

    def attach(self, tag, source, *flags, **options):
        self.daemons[tag] = self.enter_context(Virtiofsd(self.top, source, flags, **options))

    def boot(self, servers=()):
        devices = qemu.virtiofs_devices({tag: each.socket for tag, each in self.daemons.items()})
        self.guest = self.enter_context(qemu.Guest(
            self.top, self.series, BUILD, servers, {"host": f"path={self.top},security_model=none"},
            [*qemu.SHARED_MEMORY, *devices]))
        self.mount_all()

    def mount_all(self):
        self.guest.run(f"""/busybox mkdir /host; /busybox mount -t 9p -o trans=virtio host /host
            for tag in {' '.join(self.daemons)}; do
                /busybox mkdir /mnt/$tag; /busybox mount -t virtiofs $tag /mnt/$tag
            done""")

    def work(self, tag):
        return Work(self.guest, tag, self.top / tag)
