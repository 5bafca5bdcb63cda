"""Two mounts and the host commit to one database while the server is killed again and again."""
import contextlib
import random
import sqlite3
import time

import pytest

from mounted import background, python, restart
from processes import hand_over

KILLS = 25
# Prints the number of each commit that was acknowledged. After an error it starts afresh, as an
# application would. Every commit also counts itself, so that one built on stale pages shows.
WRITER = """
import errno, itertools, os, random, sqlite3, sys, time
path, journal, name, stop = sys.argv[1:]
os.umask(0)
seeded, database = random.Random(name), None
def descriptor_fails():
    (fd,) = [fd for fd in range(20) if os.path.realpath(f"/proc/self/fd/{fd}") == path]
    try:
        os.fsync(fd)
    except OSError as error:
        return error.errno == errno.EIO
for number in itertools.count():
    if os.path.exists(stop):
        break
    try:
        database = database or sqlite3.connect(path, timeout=60, isolation_level=None)
        database.execute(f"pragma journal_mode={journal}")
        database.execute("begin immediate")
        database.execute("insert into commits values(?, ?, ?)",
                         (name, number, seeded.randbytes(seeded.randrange(6000))))
        database.execute("update total set count = count + 1")
        database.execute("commit")
        print(number, flush=True)
    except sqlite3.DatabaseError as error:
        # SQLite calls a database malformed if a read of it gives EIO.
        assert isinstance(error, sqlite3.OperationalError) or descriptor_fails()
        if database:
            database.close()
        database = None
    time.sleep(seeded.random() / 100)
"""


@pytest.mark.parametrize("seed, journal, cache", [(1, "delete", "auto"), (2, "truncate", "auto"),
                                                  (3, "persist", "auto"), (4, "delete", "fast")])
def test_no_acknowledged_commit_is_lost(seed, journal, cache, serve, scratch, export, mount):
    with contextlib.closing(sqlite3.connect(export / "db")) as database:
        database.executescript("""create table commits(name, number, padding);
            create index by_name on commits(name, number);
            create table total(count); insert into total values(0)""")
    hand_over(export)
    seeded, server = random.Random(seed), serve()
    mounts = mount(server, f"cache={cache}"), mount(server, f"cache={cache}")
    sides = {"first": mounts[0].path, "second": mounts[1].path, "host": export}
    with contextlib.ExitStack() as stack:
        writers = {name: stack.enter_context(background(
            *python(WRITER, side / "db", journal, f"{name} {seed}", scratch / "stop")))
            for name, side in sides.items()}
        first_lines = {name: writer.stdout.readline() for name, writer in writers.items()}
        for _ in range(KILLS):
            time.sleep(seeded.random() / 5)
            restart(server, *mounts, meanwhile=lambda: time.sleep(seeded.choice([0, 0, 0.1])))
        (scratch / "stop").touch()
        outputs = {name: first_lines[name] + writer.stdout.read()
                   for name, writer in writers.items()}
        assert [writer.wait() for writer in writers.values()] == [0, 0, 0], outputs
    with contextlib.closing(sqlite3.connect(export / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        rows = database.execute("select name, number from commits").fetchall()
        assert database.execute("select count from total").fetchall() == [(len(rows),)]
    for name, output in outputs.items():
        acknowledged = {(f"{name} {seed}", int(line)) for line in output.split()}
        print(name, len(acknowledged), "commits")
        assert len(acknowledged) > 1 and not acknowledged - set(rows)
