"""Runs a program with a pseudo-terminal as its output."""
import contextlib
import os
import subprocess


def on_terminal(*command, until=None):
    """Returns the exit status and the output. Sends SIGTERM once until(output) is true."""
    master, slave = os.openpty()
    output = b""
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=slave,
                          stderr=slave) as process:
        os.close(slave)
        try:
            with contextlib.suppress(OSError):  # EIO is the end of a terminal's output
                while data := os.read(master, 65536):
                    output += data
                    if until and until(output):
                        process.terminate()
                        until = None
            return process.wait(60), output
        finally:
            process.kill()
            os.close(master)
