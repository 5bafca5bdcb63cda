"""The benchmark's tools work, and it prints its tables. No figure is judged."""
import os
import re
import socket
import subprocess
import sys
import time

import pytest

import qemu
from processes import SOURCE, program, run, tool
from virtiofsd import Virtiofsd

pytestmark = pytest.mark.unsanitized


def test_chosen_rows_print_a_figure_for_each_server():
    tool("diod")
    output = run(sys.executable, SOURCE / "t/bench/run.py", "wire:4K_write,create", "msize:512K",
                 env={**os.environ, "BENCH_SCALE": "0.02", "BENCH_ROUNDS": "2"}).stdout
    row = r"^(\S.*?)(?: +[\d.]+ +\d+%){3} +[\d.]+ [\d.]+ +(?:met|MISSED)$"
    rows = re.findall(row, output, re.M)
    assert rows == ["4K write, depth 32", "create, write, remove"]
    assert re.search(r"^ 512K( +[\d.]+ +\d+%){2}$", output, re.M)


def test_the_guest_section_prints_rates_and_the_hosts_cpu_time(root):
    tool("diod")
    if need := qemu.lacking("6.12"):
        pytest.skip(f"needs {need}")
    output = run(sys.executable, SOURCE / "t/bench/run.py", "guest:tar_x",
                 env={**os.environ, "BENCH_SCALE": "0.05", "BENCH_ROUNDS": "1"}).stdout
    figure, verdict = r" +[\d.]+", " +(met|MISSED)"
    for row in (f"tar x, files/s{figure * 4} 1{verdict}{figure} 1{verdict}",
                f"tar x{figure * 3} 2{verdict}", f"idle for 5 s{figure * 2} +none{verdict}",
                f"tar x, files/s{figure * 5}"):
        assert re.search(f"^{row}$", output, re.M), output


def test_the_events_section_counts_a_checkouts_events():
    output = run(sys.executable, SOURCE / "t/bench/run.py", "events:rename,checkout",
                 env={**os.environ, "BENCH_SCALE": "0.02", "BENCH_ROUNDS": "1"}).stdout
    assert re.search(r"^rename( +[\d.]+){4} +(met|MISSED)$", output, re.M), output
    assert re.search(r"^on a mount( +[\d.]+){2} +0 +[\d.]+ +(met|MISSED)$", output, re.M), output


def test_the_mount_sections_count_round_trips_and_measure_the_relay():
    output = run(sys.executable, SOURCE / "t/bench/run.py", "mount-trips:open",
                 "mount-projects:cold_git_status_0", "mount-link:read",
                 env={**os.environ, "BENCH_SCALE": "0.01", "BENCH_ROUNDS": "1",
                      "BENCH_WAYS": "auto,local"}).stdout
    trips = re.search(r"^open, append +([\d.]+) +- +- +[\d.]+ +-$", output, re.M)
    assert float(trips[1]) >= 2, output  # the open and the append are each awaited
    assert re.search(r"^cold git status 0 ms +[\d.]+ +- +- +[\d.]+ +-$", output, re.M), output
    assert re.search(r"^cold read +[\d.]+ +- +[\d.]+ +- +[\d.]+ 0.8 \w+ +-$", output, re.M), output


def test_the_flood_section_prints_a_quiet_clients_latency():
    tool("diod")
    output = run(sys.executable, SOURCE / "t/bench/run.py", "flood",
                 env={**os.environ, "BENCH_SCALE": "0.02", "BENCH_ROUNDS": "1"}).stdout
    rows = re.findall(r"^(\S.*?)(?: +[\d.]+ / [\d.]+| +-){2} +(?:met|MISSED)$", output, re.M)
    assert rows == ["copies", "syncs", "reads", "listings", "listings with stat"], output


def test_the_handover_section_prints_a_pause_for_each_count():
    output = run(sys.executable, SOURCE / "t/bench/run.py", "handover",
                 env={**os.environ, "BENCH_SCALE": "0.005", "BENCH_ROUNDS": "1"}).stdout
    rows = re.findall(r"^ *(\d+) +[\d.]+ +(?:-|[\d.]+)$", output, re.M)
    assert rows == ["0", "50", "500", "2000"]


def test_the_load_generator_counts_no_short_read(serve, export):
    (export / "data").write_bytes(bytes(4096))
    result = run(program("t/bench/load"), serve().address, "", "read", 4096, 2, 1, 8192, "auto", 10,
                 status=1)
    assert "short" in result.stderr and not result.stdout


def test_the_ring_rows_print_figures_for_both_back_ends(root):
    tool("/usr/lib/qemu/virtiofsd")
    output = run(sys.executable, SOURCE / "t/bench/run.py", "ring:lookup-open,buffered",
                 env={**os.environ, "BENCH_SCALE": "0.02", "BENCH_ROUNDS": "1"}).stdout
    rows = re.findall(r"^(\S.*?)(?: +[\d.]+){3}(?: 1 +met| 1 +MISSED)?$", output, re.M)
    assert rows == ["lookup-open-read-close, depth 1", "lookup-open-read-close, depth 32",
                    "buffered read, 128K", "buffered write, 1M"] * 2


def test_the_ring_load_counts_no_wrong_page(scratch, export, cleanup):
    (export / "data").write_bytes(bytes(64 << 20))
    daemon = cleanup.enter_context(Virtiofsd(scratch, export))
    result = run(program("t/bench/ring/load"), daemon.socket, "read", 4096, 2, 10, status=1)
    assert "the reply to opcode 15 is short or wrong" in result.stderr and not result.stdout
    assert daemon.process.wait(30) == 0


def test_the_relay_delays_both_ways_and_changes_nothing(cleanup):
    (near, relay_in), (relay_out, far) = socket.socketpair(), socket.socketpair()
    with relay_in, relay_out:
        cleanup.enter_context(subprocess.Popen([program("t/bench/relay"), "20000"], stdin=relay_in,
                                               stdout=relay_out))
    with near, far:
        for sender, receiver in [(near, far), (far, near)] * 3:
            data = os.urandom(7 << 20)  # the third passes the end of the relay's ring
            start = time.monotonic()
            sender.sendall(data)
            assert receiver.recv(len(data), socket.MSG_WAITALL) == data
            assert time.monotonic() - start >= 0.02
