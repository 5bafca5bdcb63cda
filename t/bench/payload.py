"""Inline against separate payloads, by size. Client and server are in the same mode."""
import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence
from functools import partial

import rig
from rates import Load, export_with_data, measure
from report import Table, alternate, ratio, selected, summary, verdict
from rig import KIB, MIB, processes

SIZES = [1, *(32 << step for step in range(12)), 256 * KIB, MIB]
MODES = ("inline", "separate", "auto")
DEPTH = 8
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")

# Separate's rate over inline's, by size.
Curve = dict[int, float]


def draw(curves: Mapping[str, Curve]) -> str:
    """An SVG plot. Both axes are logarithmic, but for the step from 1 byte to the next size."""
    left, right, top, bottom = 60, 700, 40, 340
    gains = [gain for curve in curves.values() for gain in curve.values()]
    reach = max(1, math.ceil(2 * max(abs(math.log2(gain)) for gain in gains)))  # in half octaves

    def x(size: int) -> float:
        return left + (right - left) * max(math.log2(size) - 4, 0) / 16

    def y(gain: float) -> float:
        return (top + bottom) / 2 - (bottom - top) * math.log2(gain) / reach

    def text(across: float, down: float, words: str, style: str = 'text-anchor="middle"') -> str:
        return f'<text x="{across:.0f}" y="{down:.0f}" {style}>{words}</text>'

    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 730 390" font-size="12" '
             'font-family="sans-serif">', '<rect width="730" height="390" fill="white"/>',
             text(380, 22, "Rate with separate payloads over rate with inline payloads"),
             text(380, 378, f"Payload in bytes, at depth {DEPTH}")]
    for gain in (2 ** (step / 4) for step in range(-2 * reach, 2 * reach + 1)):
        colour = "black" if gain == 1 else "#ddd"
        parts += [f'<path d="M{left} {y(gain):.0f}H{right}" stroke="{colour}"/>',
                  text(left - 24, y(gain) + 4, f"{gain:.2f}")]
    parts += [text(x(size), bottom + 18, rig.size_name(size)) for size in SIZES]
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS)):
        points = " ".join(f"{x(size):.0f},{y(gain):.0f}" for size, gain in curve.items())
        parts += [f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>',
                  text(left + 12 + 90 * index, top + 16, name, f'fill="{colour}"')]
    return "\n".join([*parts, "</svg>\n"])


def tabulate(name: str, workload: str, servers: Mapping[str, processes.Server],
             patterns: Sequence[str]) -> Curve:
    table = Table(f"Payloads ({name}, depth {DEPTH}): 1000 requests/s, spread",
                  {"bytes": 5, **dict.fromkeys(MODES, 10), "sep/inl": 7, " auto/better": -17})
    curve = {}
    for size in SIZES:
        if not selected(f"{name} {rig.size_name(size)}", patterns):
            continue
        samples = alternate({
            mode: partial(measure, server, Load(workload, size, DEPTH, payload=mode, seconds=0.2))
            for mode, server in servers.items()})
        inline, separate, auto = ([sample.rate for sample in samples[mode]] for mode in MODES)
        curve[size] = ratio(separate, inline)
        better = max(inline, separate, key=statistics.median)
        table.row(rig.size_name(size), *map(summary, (inline, separate, auto)),
                  f"{curve[size]:.2f}", verdict(ratio(auto, better), 0.95))
    return curve


def compare(patterns: Sequence[str]) -> None:
    curves = {}
    for transport in "unix", "tcp":
        with export_with_data(rig.MEMORY) as export, contextlib.ExitStack() as stack:
            servers = {mode: stack.enter_context(rig.running(
                rig.ninepind(export, "--payload", mode, listen=transport))) for mode in MODES}
            for workload in "read", "write":
                name = f"{transport} {workload}"
                curves[name] = tabulate(name, workload, servers, patterns)
    if not patterns:
        plot = processes.BUILD / "payload.svg"
        plot.write_text(draw(curves))
        print(f"\nThe plot is {plot}")
