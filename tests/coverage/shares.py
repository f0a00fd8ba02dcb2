"""The table that `make coverage` ends in, and its verdict."""
from collections import Counter

PERCENT_MIN = 90


def print_row(name, ran, lines):
    print(f"  {name:<10}{ran:>6} of {lines:>6} lines  {1000 * ran // lines / 10:5.1f}%")


def judge(files):
    """Takes the files of gcovr's summary. Returns whether enough of their lines ran."""
    ran, lines = Counter(), Counter()
    for file in files:
        folder = file["filename"].partition("/")[0]
        ran[folder] += file["line_covered"]
        lines[folder] += file["line_total"]
    if not +lines:
        print("FAILED: no line was counted")
        return False
    for folder in sorted(+lines):
        print_row(folder, ran[folder], lines[folder])
    all_ran, all_lines = sum(ran.values()), sum(lines.values())
    print_row("total", all_ran, all_lines)
    if 100 * all_ran < PERCENT_MIN * all_lines:
        print(f"FAILED: under {PERCENT_MIN}% of the lines ran")
        return False
    return True
