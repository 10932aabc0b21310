"""Draws waits against offered rates as SVG, in two panels. A line ends where its server no longer kept up."""

import math
from collections.abc import Iterator, Mapping

Line = Mapping[int, tuple[float, float]]  # by rate: the median and the 99th percentile, in ms

WIDTH, HEIGHT, LEFT, TOP, GAP = 360, 240, 64, 36, 56
WAITS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000)
STYLES = ('stroke="#1f5fa8"', 'stroke="#c2571a"', 'stroke="#555" stroke-dasharray="5 4"')


def draw(lines: Mapping[str, Line]) -> str:
    size = f'viewBox="0 0 {LEFT + 2 * WIDTH + GAP + 28} {TOP + HEIGHT + 80}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" text-anchor="middle">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text transform="translate(18 {TOP + HEIGHT / 2}) rotate(-90)">Wait, in milliseconds</text>',
        *_panel(lines, 0, "Median"),
        *_panel(lines, 1, "99th percentile"),
    ]
    for place, (name, style) in enumerate(zip(lines, STYLES, strict=True)):
        x, y = LEFT + 130 + 180 * place, TOP + HEIGHT + 62
        parts.append(f'<path d="M{x} {y - 4}h28" {style} stroke-width="2"/>')
        parts.append(f'<text x="{x + 36}" y="{y}" text-anchor="start">{name}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _panel(lines: Mapping[str, Line], index: int, title: str) -> Iterator[str]:
    left, bottom, most = LEFT + index * (WIDTH + GAP), TOP + HEIGHT, max(max(line) for line in lines.values())

    def x(rate: int) -> int:
        return round(left + WIDTH * rate / most)

    def y(wait: float) -> int:
        return round(bottom - HEIGHT * math.log(wait / WAITS[0]) / math.log(WAITS[-1] / WAITS[0]))

    yield f'<text x="{left + WIDTH / 2}" y="{TOP - 14}" font-weight="bold">{title}</text>'
    yield f'<text x="{left + WIDTH / 2}" y="{bottom + 36}">Calls offered a second</text>'
    for wait in WAITS:
        yield f'<path d="M{left} {y(wait)}h{WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{left - 6}" y="{y(wait) + 4}" text-anchor="end">{wait:,g}</text>'
    for rate in range(0, most + 1, 2_000):
        yield f'<text x="{x(rate)}" y="{bottom + 18}">{rate:,}</text>'
    for line, style in zip(lines.values(), STYLES, strict=True):
        points = " ".join(f"{x(rate)},{y(waits[index])}" for rate, waits in line.items() if waits[index] < math.inf)
        yield f'<polyline points="{points}" fill="none" {style} stroke-width="2"/>'
