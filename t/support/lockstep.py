"""Counts the round trips that a program waits for, whatever the machine's speed."""
import pathlib
import re
import subprocess
import time

import wire

TCHANGES = wire.MESSAGES["changes"][0]


def activity(pid):
    """None while the process can run; else a count that stays the same for as long as it sleeps."""
    try:
        status = pathlib.Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return None
    is_asleep = re.search(r"^State:\s+[SDZ]", status, re.MULTILINE)
    return re.findall(r"ctxt_switches:\s+(\d+)", status) if is_asleep else None


def family(pid):
    try:
        children = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        children = []
    return [pid, *(member for child in children for member in family(child))]


def is_stuck(process, relay, mounted):
    """Whether the program and the daemon can do nothing until a reply that is held is let go."""
    def look():
        return [activity(pid) for pid in [*family(process.pid), mounted.pid]], len(relay.held)
    before = look()
    time.sleep(0.002)
    return None not in before[0] and before == look() and relay.held and not relay.held_tags


def awaited_trips(relay, mounted, script):
    """Runs a shell script in the mount. The relay passes replies on only when all is stuck."""
    trips = 0
    relay.hold(lambda frame: frame[4] != TCHANGES)
    try:
        with subprocess.Popen(["bash", "-ec", f"cd {mounted.path}; {script}"],
                              stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    if is_stuck(process, relay, mounted):
                        trips += 1
                        relay.release()
            finally:
                process.kill()
    finally:
        relay.stop_holding()
        relay.release()
    assert process.returncode == 0
    return trips
