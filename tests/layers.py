"""Checks that includes run one way, that only cli/ prints or exits, and that only the guard
destroys files.

Takes C files, named from the top of the tree.
"""
import re
import sys
from pathlib import Path, PurePosixPath

# What each folder may include besides itself. The other tests may include anything.
MAY_INCLUDE = {
    "base": {"ICU"},
    "steer": {"base", "libpcap"},
    "format": {"base"},
    "capture": {"base", "format", "rdma-core", "libnl"},
    "writer": {"base", "format"},
    "decode": {"base"},
    "engine": {"base", "steer", "format", "capture", "writer", "decode",
               "libpcap", "rdma-core", "libcap-ng"},
    "diagnose": {"base", "steer", "format", "capture", "writer", "decode", "engine",
                 "libpcap", "rdma-core"},
    "cli": {"base", "steer", "format", "capture", "writer", "decode", "engine", "diagnose",
            "libpcap", "rdma-core", "libcap-ng", "libsystemd"},
    # The model shares no code with the product that it judges.
    "tests/nicsim": {"tests", "libpcap", "rdma-core", "libcap-ng"},
}
MAY_PRINT = {"cli", "tests/nicsim"}
LIBRARIES = {"pcap": "libpcap", "pcap.h": "libpcap", "infiniband": "rdma-core",
             "cap-ng.h": "libcap-ng", "systemd": "libsystemd", "unicode": "ICU", "netlink": "libnl"}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
COMMENT_OR_LITERAL = re.compile(r'''/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*\'''',
                                re.DOTALL)
# _exit is allowed: it is how a forked child ends.
PRINT_OR_EXIT = re.compile(
    r"(?<![\w.])(?<!->)(?:"
    r"(?:v?printf|puts|putchar|perror|v?errx?|v?warnx?|error|v?syslog"
    r"|exit|_Exit|quick_exit|abort)(?=\s*\()"
    r"|(?:stdout|stderr|STDERR_FILENO)\b)")
# Calls and flags that can empty, overwrite, remove or replace a file.
DESTROY = re.compile(
    r"(?<![\w.])(?<!->)(?:"
    r"(?:unlink(?:at)?|remove|rmdir|rename(?:at2?)?|f?truncate(?:64)?|creat(?:64)?|freopen)"
    r"(?=\s*\()"
    r"|(?:O_TRUNC|O_CREAT|O_RDWR|O_WRONLY|FALLOC_FL_(?:PUNCH_HOLE|ZERO_RANGE|COLLAPSE_RANGE))\b)")
FOPEN_TO_WRITE = re.compile(r'\bfopen\s*\(.*,\s*"(?:[wa]|\w*\+)')
GUARD = "base/guard/guard.c"
# Opening a FIFO harms nothing.
MAY_USE = {"writer/file/fifo_sink.c": {"O_WRONLY", "O_RDWR"}}


def folder_of(path):
    return next((folder for folder in MAY_INCLUDE if path.startswith(folder + "/")), None)


def include_findings(folder, text):
    for number, line in enumerate(text.split("\n"), 1):
        match = INCLUDE.match(line)
        if not match:
            continue
        parts = PurePosixPath(match[1]).parts
        owner = LIBRARIES.get(parts[0], parts[0])
        restricted = owner in MAY_INCLUDE or owner in LIBRARIES.values() or owner == "tests"
        if ".." in parts:
            yield number, f"name {match[1]} from the top of the tree"
        elif restricted and owner != folder and owner not in MAY_INCLUDE[folder]:
            yield number, f"{folder}/ may not include {owner} ({match[1]})"


def code_of(text):
    return COMMENT_OR_LITERAL.sub(lambda match: " " + "\n" * match[0].count("\n"), text)


def destroy_findings(path, text):
    for number, (line, code) in enumerate(zip(text.split("\n"), code_of(text).split("\n")), 1):
        names = set(DESTROY.findall(code)) - MAY_USE.get(path, set())
        if "fopen" in code and FOPEN_TO_WRITE.search(line):
            names.add("fopen")
        for name in names:
            yield number, f"only the guard may harm a file: use base/guard/guard.h, not {name}"


def print_findings(text):
    code = code_of(text)
    for number, line in enumerate(code.split("\n"), 1):
        for name in PRINT_OR_EXIT.findall(line):
            if name == "_exit" and "fork()" in code:
                continue  # ends the child, not the program
            yield number, f"only cli/ prints or exits: return an error instead of using {name}"


def findings(path, text):
    """Returns (line number, message) for each breach in one file."""
    folder = folder_of(path)
    if not folder:
        return []
    found = list(include_findings(folder, text))
    if folder not in MAY_PRINT:
        found += print_findings(text)
    if path != GUARD and not folder.startswith("tests/"):
        found += destroy_findings(path, text)
    return sorted(found)


def main(paths):
    status = 0
    for path in paths:
        relative = Path(path).resolve().relative_to(Path.cwd()).as_posix()
        for number, message in findings(relative, Path(path).read_text()):
            print(f"{relative}:{number}: error: {message}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
