"""The rows that have a ratio and a target, as bars on a logarithmic scale, in SVG."""
import math
from xml.sax.saxutils import escape

LABEL_WIDTH, PLOT_WIDTH, ROW_HEIGHT, MARGIN = 480, 360, 24, 32
LOWEST, HIGHEST = 0.1, 1000


def x_of(ratio):
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)
    return round(LABEL_WIDTH + share * PLOT_WIDTH, 1)


def text(x, y, words, anchor):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def draw_row(row, top):
    peers = " or ".join(name for name in row.samples if name != "rcap")
    left, right = sorted((x_of(1), x_of(row.ratio)))
    return [
        text(LABEL_WIDTH - 8, top + 16, f"{row.title.removesuffix(', ns/packet')}: {peers}", "end"),
        f'<rect x="{left}" y="{top + 5}" width="{right - left:.1f}" height="14" '
        'fill="#4a8fd1"/>',
        text(right + 6, top + 16, f"{row.ratio:.3g}x", "start"),
    ]


def format_chart(rows):
    rows = [row for row in rows if row.target and row.target.on_ratio]
    width, bottom = LABEL_WIDTH + PLOT_WIDTH + 2 * MARGIN, MARGIN + len(rows) * ROW_HEIGHT
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + MARGIN}" '
             'font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>',
             text(width / 2, 18, "How many times better rcap is than what it is compared with",
                  "middle")]
    for tick in (0.1, 1, 10, 100, 1000):
        parts += [f'<path d="M{x_of(tick)} {MARGIN}V{bottom}" stroke="#ccc"/>',
                  text(x_of(tick), bottom + 16, f"{tick:g}x", "middle")]
    for number, row in enumerate(rows):
        parts += draw_row(row, MARGIN + number * ROW_HEIGHT)
    return "\n".join(parts + ["</svg>", ""])
