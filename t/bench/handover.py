"""The pause that a client notices when the server hands over, against the number of its fids."""
import contextlib
import resource
import statistics
import subprocess
import time
from collections.abc import Sequence

import rig
from report import ROUNDS, Table, number, selected, summary
from rig import processes
from strain import FIRST_FID, ROOT, attach

import wire
from trouble import pipeline

COUNTS = [0, 10_000, 100_000, 400_000]
TARGET_COUNT, TARGET_MS = 100_000, 100
PER_DIRECTORY = 1000


def pause(server: processes.Server, client: wire.Client) -> float:
    """The longest wait for a reply, in milliseconds, from before a hand-over until the old server
    has gone. The client asks again as soon as it has each answer."""
    old, longest = server.pid, 0.0
    with subprocess.Popen([processes.program("ninepind"), "--upgrade",
                           str(server.process.pid)]) as asker:
        last = time.perf_counter()
        while asker.poll() is None or not processes.has_ended(old):
            client.getattr(ROOT)
            now = time.perf_counter()
            longest, last = max(longest, now - last), now
    assert asker.returncode == 0, server.log()
    return longest * 1e3


def pauses(count: int) -> list[float]:
    """Each fid is on a file of its own, so it has a node, and a descriptor while those last."""
    paths = [[f"d{index // PER_DIRECTORY}", f"file-{index}"] for index in range(count)]
    with rig.workplace(rig.MEMORY) as export, contextlib.ExitStack() as stack:
        for directory, name in paths:
            (export / directory).mkdir(exist_ok=True)
            (export / directory / name).touch()
        server = stack.enter_context(rig.running(rig.ninepind(export)))
        client = stack.enter_context(attach(server))
        fids = range(FIRST_FID, FIRST_FID + count)
        pipeline(client, [("Twalk", ROOT, fid, path) for fid, path in zip(fids, paths)])
        found = [pause(server, client) for _ in range(ROUNDS)]
        assert all(reply.kind == "Rgetattr"
                   for reply in pipeline(client, [("Tgetattr", fid, 1) for fid in fids[::97]]))
    return found


def compare(patterns: Sequence[str]) -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    table = Table(f"The pause of a hand-over (ulimit -Hn {limit})",
                  {"fids": 8, "ms, spread": 12, "us a fid": 9, "under": 6, " ": -6})
    for full_count in COUNTS:
        if not selected(str(full_count), patterns):
            continue
        count = round(full_count * rig.SCALE)
        samples = pauses(count)
        median = statistics.median(samples)
        verdict = [str(TARGET_MS), "met" if median < TARGET_MS else "MISSED"]
        table.row(str(count), summary(samples), number(median * 1e3 / count) if count else "-",
                  *(verdict if count == TARGET_COUNT else []))
