"""Locks on one file, taken by a process of a guest and by the test on the host."""
import fcntl
import shlex

LOCKS = {"flock": fcntl.flock, "lockf": fcntl.lockf}
# Arguments: flock or lockf, and a file. It says what it is at, and holds the lock until killed.
LOCKER = """import fcntl, signal, sys
file = open(sys.argv[2], "r+")
try:
    getattr(fcntl, sys.argv[1])(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("waiting", flush=True)
    getattr(fcntl, sys.argv[1])(file, fcntl.LOCK_EX)
print("granted", flush=True)
signal.pause()"""


class Locker:
    """A process of the guest that locks a file, and is waiting or has the lock on return."""

    def __init__(self, work, kind):
        self.report = work.guest.io / work.host.name
        self.pid = work.run(f"""
            report=/io/{work.host.name}; : >$report
            python3 -ISc {shlex.quote(LOCKER)} {kind} file &>$report &
            until [ -s $report ] && [[ $(</proc/$!/stat) == *') '[SD]* ]]; do sleep 0.1; done
            echo $!""").strip()

    def said(self):
        return self.report.read_text().split()


def is_free(file, kind):
    try:
        LOCKS[kind](file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    LOCKS[kind](file, fcntl.LOCK_UN)
    return True
