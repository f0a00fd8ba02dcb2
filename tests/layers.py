"""Checks the structure of the source tree. Run it from the top: python3 -m tests.layers FILE...

In each C file: includes follow the layers, only cli/ prints or exits, and only the guard destroys
files. Across the product: no modules include each other, and no type name is defined twice. Those
two checks read the whole product, and report on the files that were named. No folder is crowded.
"""
import re
import sys
from collections import defaultdict, deque
from pathlib import Path, PurePosixPath

# What each folder may include besides itself. The other tests may include anything.
MAY_INCLUDE = {
    "base": {"ICU", "libgcrypt"},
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
    "fleet": {"base", "steer", "format", "capture", "writer", "decode", "engine", "diagnose", "cli",
              "libpcap", "libsystemd", "libgcrypt", "libcurl", "expat"},
    # The model shares no code with the product that it judges.
    "tests/nicsim": {"tests", "libpcap", "rdma-core", "libcap-ng"},
}
MAY_PRINT = ("cli/", "fleet/cli/", "tests/nicsim/")
LIBRARIES = {"pcap": "libpcap", "pcap.h": "libpcap", "infiniband": "rdma-core",
             "cap-ng.h": "libcap-ng", "systemd": "libsystemd", "unicode": "ICU", "netlink": "libnl",
             "gcrypt.h": "libgcrypt", "curl": "libcurl", "expat.h": "expat"}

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
MAY_USE = {"writer/file/fifo_sink.c": {"O_WRONLY", "O_RDWR"}, "cli/extcap/command.c": {"O_WRONLY"}}
# Structs, unions and enums with a body, and typedefs of function pointers, functions and the rest.
TYPE_DEFINITION = re.compile(
    r"\b(?:struct|union|enum)\s+(\w+)\s*\{"
    r"|\btypedef\b[^;{(]*?"
    r"(?:\(\s*\*\s*(\w+)\s*\)|\b(\w+)\s*(?:\((?!\s*\*)|[;[]|__attribute__))")
FOLDER_FILES_MAX = 32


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
    if not path.startswith(MAY_PRINT):
        found += print_findings(text)
    if path != GUARD and not folder.startswith("tests/"):
        found += destroy_findings(path, text)
    return sorted(found)


def module_of(path):
    """A .c file and the header of the same name are one module."""
    return path[:-len(".c")]


def shortest_chain(includes, start, goal):
    """Returns the modules by which start comes to include goal, both among them, or None."""
    chains, seen = deque([[start]]), {start}
    while chains:
        chain = chains.popleft()
        if chain[-1] == goal:
            return chain
        for module in sorted(includes[chain[-1]] - seen):
            seen.add(module)
            chains.append([*chain, module])
    return None


def cycle_findings(sources):
    """Takes the text of each C file by its path. Yields (path, line number, message)."""
    edges = [(path, number, module_of(match[1]))
             for path, text in sources.items() for number, line in enumerate(text.split("\n"), 1)
             if (match := INCLUDE.match(line)) and match[1] in sources
             and module_of(match[1]) != module_of(path)]
    includes = defaultdict(set)
    for path, _, included in edges:
        includes[module_of(path)].add(included)
    for path, number, included in edges:
        if chain := shortest_chain(includes, included, module_of(path)):
            yield path, number, "include cycle: " + " -> ".join([module_of(path), *chain])


def type_findings(sources):
    definitions = defaultdict(list)
    for path, text in sources.items():
        code = code_of(text)
        for match in TYPE_DEFINITION.finditer(code):
            definitions[match[match.lastindex]].append(
                (path, code.count("\n", 0, match.start()) + 1))
    for name, locations in definitions.items():
        for index, (path, number) in enumerate(locations if len(locations) > 1 else ()):
            other_path, other_number = locations[index - 1]
            yield path, number, (f"the type {name} is also defined at {other_path}:{other_number}: "
                                 "give each its module's prefix")


def folder_findings(paths):
    for folder in sorted({Path(path).parent for path in paths}):
        count = sum(entry.is_file() for entry in folder.iterdir())
        if count > FOLDER_FILES_MAX:
            yield f"{folder}/: error: {count} files, over the limit of {FOLDER_FILES_MAX}: split it"


def main(arguments):
    paths = {Path(name).resolve().relative_to(Path.cwd()).as_posix() for name in arguments}
    sources = {path.as_posix(): path.read_text()
               for folder in MAY_INCLUDE for path in sorted(Path(folder).rglob("*.[ch]"))}
    found = [(path, *finding) for path in paths & sources.keys()
             for finding in findings(path, sources[path])]
    product = {path: text for path, text in sources.items() if not path.startswith("tests/")}
    found += [*cycle_findings(product), *type_findings(product)]
    errors = [f"{path}:{number}: error: {message}"
              for path, number, message in sorted(found) if path in paths]
    errors += folder_findings(paths)
    for error in errors:
        print(error)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
