"""User-Mode Linux, whose vhost-user front end is independent of QEMU's.

It runs inside a QEMU guest, because Debian's panics on a host whose CPU has AMX."""
import shutil

from qemu import Guest

VIRTIO_ID_FS = 26


def lacking() -> str | None:
    """What this machine lacks for it, if anything."""
    return None if shutil.which("linux.uml") else "user-mode-linux"


def take_over(guest: Guest, socket: str) -> None:
    """Boots it with a virtio-fs device whose back end listens on `socket`, in the guest. It gets
    the serial port, so from now on guest.run runs scripts in User-Mode Linux."""
    guest.send(f"""TMPDIR=/tmp linux.uml mem=384M rootfstype=hostfs rw init=/init quiet \\
        virtio_uml.device={socket}:{VIRTIO_ID_FS} con=null con0=null,fd:2 ssl=null ssl1=fd:0,fd:1 \\
        -- uml <>/dev/ttyS1 >&0 2>/dev/console""")
    if guest.await_status(300) != 0:
        raise RuntimeError((guest.home / "console").read_text(errors="replace"))
