"""Many connections, many fids, wide directories and deep paths."""
import os
import resource

import pytest

import wire
from talk import ROOT, Talk
from trouble import ONE_CPU, await_nothing_left, clients, descriptors, figure, pipeline


def make_files(directory, count):
    """Returns their inode numbers by name. Links are quicker to make than files."""
    for number in range(count):
        if number % 100 == 0:
            original = f"{directory}/{number}"
            os.mknod(original)
        else:
            os.link(original, f"{directory}/{number}")
    return {entry.name: entry.inode() for entry in os.scandir(directory)}


@pytest.mark.unsanitized
def test_1000_idle_connections(serve, export, cleanup):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    (export / "f").write_bytes(bytes(1 << 16))
    server = serve(prefix=["prlimit", "--nofile=4096"])
    before = figure(server, "VmRSS")
    crowd = [cleanup.enter_context(Talk(server)) for _ in range(1000)]
    for client in crowd:
        assert len(client.read(client.open("f"), 0, 1 << 16).data) == 1 << 16
    assert figure(server, "VmRSS") - before < 1000 * 32 * 1024


@pytest.mark.parametrize("count, limit", [
    (3000, 2048), pytest.param(100_000, 4096, marks=pytest.mark.unsanitized)])
def test_more_fids_than_descriptors(serve, export, count, limit):
    inodes = make_files(export, count)
    server = serve(prefix=["prlimit", f"--nofile={limit}"])
    descriptors_before, memory_before = descriptors(server), figure(server, "VmRSS")
    with Talk(server) as client:
        pipeline(client, (("Twalk", ROOT, number + 1, [str(number)]) for number in range(count)))
        assert clients(server)[0]["fids"] == count + 1
        if count == 100_000:
            assert figure(server, "VmRSS") - memory_before < count * 512
        sample = range(0, count, count // 3000)
        replies = pipeline(client, (("Tgetattr", number + 1) for number in sample))
        assert [reply.qid[2] for reply in replies] == [inodes[str(number)] for number in sample]
    await_nothing_left(server, descriptors_before)


@pytest.mark.parametrize("count, plus", [(300, False), (1 << 20, False), (1 << 20, True)])
def test_a_wide_directory_lists_each_entry_once(serve, export, count, plus):
    inodes = make_files(export, 5000)
    with Talk(serve(), wire.DIALECT) as client:
        entries = client.entries(client.open(""), count=count, plus=plus)
    assert sorted((entry.name, entry.qid[2]) for entry in entries
                  if entry.name not in (".", "..")) == sorted(inodes.items())


def test_a_path_2000_levels_deep(serve, export):
    server = serve(prefix=[*ONE_CPU, "prlimit", "--nofile=256"])
    before = descriptors(server)
    with Talk(server) as client:
        deep, inodes = client.find(), []
        for _ in range(2000):
            inodes.append(client.mkdir(deep, "d", 0o755, wire.NONUNAME).qid[2])
            client.walk(deep, deep, ["d"])
        # Each of these evicts the other's whole way down.
        client.attach(500, wire.NOFID, "", str(export) + "/d" * 1000, os.geteuid())
        for _ in range(2):
            assert client.getattr(deep).qid[2] == inodes[-1]
            assert client.getattr(500).qid[2] == inodes[999]
        climber = client.find(start=deep)
        climbed = [qid[2] for _ in range(125)
                   for qid in client.walk(climber, climber, [".."] * 16).qids]
        assert climbed == [*inodes[-2::-1], export.stat().st_ino]
    await_nothing_left(server, before)
