"""What lies between a mount and its server in real use: a delay, or something like sshd."""
import contextlib
import os
import pathlib
import queue
import signal
import tempfile
import threading
import time

import processes
from listener import Listener, hang_up


class SlowLink(Listener):
    """An address that leads to `server`, and takes `delay` seconds each way. With a `rate`, it
    takes in no more bytes than that in a second, and the rest wait in the sender's socket."""

    def __init__(self, scratch, server, delay, rate=None):
        super().__init__(tempfile.mkdtemp(dir=scratch, prefix="link-") + "/socket")
        self.server, self.aname, self.delay = server, server.aname, delay
        self.rate, self.cleanup = rate, contextlib.ExitStack()

    def __exit__(self, *_):
        super().__exit__()
        self.cleanup.close()

    def take(self, near):
        self.cleanup.enter_context(near)
        far = self.cleanup.enter_context(processes.connect(self.server.address))
        for source, target in (near, far), (far, near):
            line = queue.SimpleQueue()
            for job, end in (self.receive, source), (self.deliver, target):
                thread = threading.Thread(target=job, args=(end, line))
                thread.start()
                self.cleanup.callback(thread.join)
        self.cleanup.callback(hang_up, near)
        self.cleanup.callback(hang_up, far)

    def receive(self, source, line):
        with contextlib.suppress(OSError):
            while data := source.recv(self.rate // 50 if self.rate else 1 << 20):
                if self.rate:
                    time.sleep(len(data) / self.rate)
                line.put((time.monotonic() + self.delay, data))
        line.put(None)

    def deliver(self, target, line):
        with contextlib.suppress(OSError):
            for due, data in iter(line.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
        hang_up(target)


class ServerPerDial(processes.Daemon):
    """Starts a ninepind for each connection, as sshd does."""
    aname = ""
    clean_exits = (-signal.SIGTERM,)

    def __init__(self, scratch, export):
        super().__init__(scratch)
        self.address = f"unix:{self.home}/socket"
        self.command = [processes.tool("systemd-socket-activate"), "--accept", "--inetd",
                        "--listen", self.home / "socket",
                        *(f"--setenv={name}" for name in os.environ if "SAN_OPTIONS" in name),
                        processes.program("ninepind"), *processes.SANDBOX_FLAGS,
                        "--listen", "stdio", export]

    def start(self):
        self.launch(self.command, lambda: "Listening on" in self.log())

    def servers(self):
        """The pids of those that are alive, oldest first."""
        children = pathlib.Path(f"/proc/{self.pid}/task/{self.pid}/children")
        return [int(word) for word in children.read_text().split()]

    def freeze(self):
        """The newest server stops, as if its link had, and what is sent to it stays queued."""
        pid = self.servers()[-1]
        os.kill(pid, signal.SIGSTOP)
        status = pathlib.Path(f"/proc/{pid}/status")
        processes.wait_for(lambda: "(stopped)" in status.read_text(), "the server to stop")
        return pid

    def await_end(self, pid):
        processes.wait_for(lambda: pid not in self.servers(), "the old server to end")

    def stop(self):
        for pid in self.servers():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        super().stop()
