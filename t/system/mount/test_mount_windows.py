"""How much a mount keeps in flight, on long links and on narrow ones."""
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import wire
from links import SlowLink
from mounted import noise, opened
from processes import hand_over
from relay import Relay

KIB, MIB = 1 << 10, 1 << 20
MODES = ["cache=auto", "cache=fast", "cache=loose"]


class Gauge(Relay):
    """`peak` is the most that was asked to be read or written, and not yet answered."""

    def __init__(self, scratch, server):
        super().__init__(scratch, server)
        self.in_flight, self.peak = {}, 0

    def take_request(self, frame):
        message = wire.decode(frame)
        steps = wire.steps(message.data) if message.kind == "Tordered" else [message]
        self.in_flight[frame[5:7]] = sum(step.count if step.kind == "Tread" else len(step.data)
                                         for step in steps if step.kind in ("Tread", "Twrite"))
        self.peak = max(self.peak, sum(self.in_flight.copy().values()))
        return super().take_request(frame)

    def take_reply(self, frame):
        self.in_flight.pop(frame[5:7], None)
        return super().take_reply(frame)


@pytest.fixture
def over(scratch, serve, mount, cleanup):
    """Mounts over a SlowLink, and returns the mount and the gauge at its end of the link."""
    def start(*options, delay, rate=None):
        far = serve()
        if rate:  # a link of its own, so that the queue before it is beyond the gauge
            far = cleanup.enter_context(SlowLink(scratch, far, 0, rate))
        far = cleanup.enter_context(SlowLink(scratch, far, delay))
        gauge = cleanup.enter_context(Gauge(scratch, far))
        return mount(gauge, *options), gauge
    return start


def read(data, export, top, name="file"):
    (export / name).write_bytes(data)
    with opened(top / name, os.O_RDONLY) as fd:
        assert b"".join(iter(lambda: os.read(fd, 128 * KIB), b"")) == data


def write(data, export, top, name="file"):
    with opened(top / name, os.O_WRONLY | os.O_CREAT) as fd:
        for start in range(0, len(data), 128 * KIB):
            os.write(fd, data[start:start + 128 * KIB])
        os.fsync(fd)
    assert (export / name).read_bytes() == data


@pytest.mark.parametrize("move", [read, write])
@pytest.mark.parametrize("mode", MODES)
def test_the_window_opens_on_a_long_link(mode, move, over, export):
    mounted, gauge = over(mode, delay=0.1)
    move(noise(MIB) * 40, export, mounted.path)
    assert gauge.peak > 8 * MIB


@pytest.mark.parametrize("move", [read, write])
def test_little_stands_in_a_small_requests_way_on_a_narrow_link(move, over, export):
    mounted, gauge = over(delay=0.005, rate=2 * MIB)
    move(noise(2 * MIB), export, mounted.path, "first")
    assert gauge.peak <= 1.5 * MIB  # while the rate was unknown
    gauge.peak = 0
    move(noise(2 * MIB), export, mounted.path, "second")
    assert gauge.peak < MIB


def test_readers_share_one_window(over, export):
    mounted, gauge = over(delay=0.005, rate=4 * MIB)
    with ThreadPoolExecutor() as pool:
        for done in [pool.submit(read, noise(2 * MIB, seed), export, mounted.path, f"file-{seed}")
                     for seed in range(4)]:
            done.result()
    # Each has its share of a mebibyte, and what its kernel is waiting for.
    assert gauge.peak <= 3 * MIB


def test_a_slow_uplink_is_not_taken_for_a_dead_server(scratch, serve, export, mount, cleanup):
    """An append is one message. It fits in the socket, and takes twice the timeout to leave it."""
    (export / "log").touch()
    hand_over(export)
    link = cleanup.enter_context(SlowLink(scratch, serve(), 0, rate=100 * KIB))
    mounted = mount(link, "reconnect_timeout=2")
    data = noise(400 * KIB)
    with opened(mounted.path / "log", os.O_WRONLY | os.O_APPEND) as fd:
        assert os.write(fd, data) == len(data)
    assert (export / "log").read_bytes() == data
    assert "lost" not in mounted.log()
