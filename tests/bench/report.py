"""The table: what was measured, how it compares with the better peer, and the verdict."""
import operator
from statistics import median


class Target:
    def __init__(self, text, compare, bound, on_ratio):
        self.text, self.compare, self.bound, self.on_ratio = text, compare, bound, on_ratio


def times_better(bound):
    """rcap beats the better peer by at least this factor."""
    return Target(f">= {bound:g}x", operator.ge, bound, on_ratio=True)


def under(bound):
    """Every one of rcap's runs stays below this, in the row's unit."""
    return Target(f"< {bound:g}", operator.lt, bound, on_ratio=False)


class Row:
    """One cost, so less is better.

    `samples` maps "rcap" and any peers to one figure for each run. `faults` say why the figures
    do not count, and fail the row. `notes` only inform.
    """

    def __init__(self, title, samples, target=None, faults=(), notes=()):
        self.title, self.samples, self.target = title, samples, target
        self.faults, self.notes = list(faults), list(notes)

    @property
    def ratio(self):
        peers = [median(values) for name, values in self.samples.items() if name != "rcap"]
        return min(peers) / median(self.samples["rcap"]) if peers else None

    @property
    def verdict(self):
        if self.faults:
            return "INVALID"
        if not self.target:
            return ""
        figure = self.ratio if self.target.on_ratio else max(self.samples["rcap"])
        return "met" if self.target.compare(figure, self.target.bound) else "MISSED"

    @property
    def failed(self):
        return self.verdict in ("INVALID", "MISSED")


def format_figure(value):
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def format_samples(values):
    middle, low, high = (format_figure(pick(values)) for pick in (median, min, max))
    return f"{middle} [{low}-{high}]"


def format_table(rows):
    """Markdown that also reads well on a terminal."""
    lines = [["Measure", "rcap", "Beside", "Better by", "Target", "Verdict"]]
    for row in rows:
        peers = ", ".join(f"{name} {format_samples(values)}"
                          for name, values in row.samples.items() if name != "rcap")
        lines.append([row.title, format_samples(row.samples["rcap"]), peers,
                      "" if row.ratio is None else f"{row.ratio:.2f}x",
                      row.target.text if row.target else "", row.verdict])
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    table = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    remarks = [f"- {row.title}: {text}" for row in rows for text in row.faults + row.notes]
    return "\n".join(table + [""] + remarks).rstrip()
