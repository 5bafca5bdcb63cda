"""What the stand-ins for a server share."""
import contextlib
import socket
import threading


def hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


class Listener:
    """A unix socket. One thread gives each connection in turn to a subclass's take(peer)."""

    def __init__(self, path):
        self.address = f"unix:{path}"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        self.thread = threading.Thread(target=self.accept)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.interrupt()
        self.thread.join()
        self.listener.close()

    def interrupt(self):
        """Makes take() return, where it would not by itself."""

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.take(self.listener.accept()[0])
