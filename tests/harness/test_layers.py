"""The layer check refuses what it should, and nothing else."""
import pytest

from tests import layers


@pytest.mark.parametrize("path, text", [
    ("base/a.c", '#include "steer/filter/filter.h"'),
    ("capture/mlx5/a.c", '#include "steer/filter/filter.h"'),
    ("engine/a.h", '#include "cli/args/options.h"'),
    ("writer/a.c", '#include "../engine/worker.h"'),
    ("format/a.c", "#include <pcap/pcap.h>"),
    ("steer/a.c", "#include <infiniband/verbs.h>"),
    ("cli/a.c", '#include "tests/nicsim/host/wire.h"'),
    ("cli/a.c", '#include "fleet/http/http.h"'),
    ("cli/a.c", "#include <curl/curl.h>"),
    ("fleet/ship/a.c", 'puts("x");'),
    ("tests/nicsim/a.c", '#include "base/bytes.h"'),
    ("engine/a.c", 'fprintf(stderr, "x");'),
    ("base/a.c", 'c = \'"\'; exit(1); s = "";'),
    ("writer/a.c", 'warnx("x");'),
    ("writer/a.c", "unlink(path);"),
    ("cli/a.c", "if (ftruncate (fd, 0))"),
    ("base/guard/path.c", "renameat2(a, b, c, d, 0);"),
    ("format/a.c", "fd = open(path, O_WRONLY);"),
    ("writer/file/fifo_sink.c", "fd = open(path, O_WRONLY | O_TRUNC);"),
    ("engine/a.c", 'file = fopen(path, "we");'),
    ("engine/a.c", 'file = fopen(path, "r+");'),
])
def test_breach_is_found_on_its_line(path, text):
    assert [line for line, _ in layers.findings(path, f"/*\n*/\n{text}\n")] == [3]


@pytest.mark.parametrize("path, text", [
    ("capture/mlx5/a.c", '#include "capture/queue.h"\n#include <infiniband/mlx5dv.h>'),
    ("cli/a.c", '#include "engine/engine.h"\nputs("x"); exit(1);'),
    ("fleet/cli/a.c", '#include "cli/commands.h"\nputs("x");'),
    ("tests/unit/a.c", '#include "engine/engine.h"\nputs("x");'),
    ("base/a.c", '/* exit(1) */ snprintf(s, n, "printf() to stderr");'),
    ("engine/a.c", "struct error *err; ops->exit(err); pthread_exit(0);"),
    ("base/guard/guard.c", "unlinkat(fd, name, 0); ftruncate(fd, 0);"),
    ("tests/nicsim/a.c", "unlink(path);"),
    ("writer/a.c", '/* unlink(path) */ guard_remove(path); ops->remove(x); fopen(path, "re");'),
])
def test_good_code_passes(path, text):
    assert layers.findings(path, text) == []


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """check(files, *named) writes a tree, and gives the errors in the named files, or in all."""
    def write_and_check(files, *named):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        status = layers.main(named or list(files))
        errors = capsys.readouterr().out.splitlines()
        assert status == (1 if errors else 0)
        return errors

    monkeypatch.chdir(tmp_path)
    return write_and_check


def includes(*names):
    return "".join(f'#include "base/{name}.h"\n' for name in names)


def test_cycle_through_a_source_file_is_found_in_each_module(check):
    assert check({"base/a.c": includes("a", "b"), "base/a.h": "", "base/b.h": includes("a")}) == [
        "base/a.c:2: error: include cycle: base/a -> base/b -> base/a",
        "base/b.h:1: error: include cycle: base/b -> base/a -> base/b"]


def test_long_cycle_is_found_from_one_of_its_files(check):
    files = {"base/a.h": includes("b"), "base/b.h": "", "base/b.c": includes("c"),
             "base/c.h": includes("a"), "base/outside.c": includes("a")}
    assert check(files, "base/c.h", "base/outside.c") == [
        "base/c.h:1: error: include cycle: base/c -> base/a -> base/b -> base/c"]


def test_two_ways_to_one_header_are_no_cycle(check):
    assert check({"base/a.c": includes("a", "b", "c"), "base/a.h": includes("c"),
                  "base/b.h": includes("c"), "base/c.h": "", "base/c.c": includes("c")}) == []


@pytest.mark.parametrize("definition", [
    "struct table {", "static const struct table\n{", "enum table { A };", "union table {",
    "typedef uint32_t table;", "typedef char table[4];", "typedef int (*table)(void *arg);",
    "typedef struct row *table(int n);", "typedef char table __attribute__((aligned(1)));"])
def test_type_name_defined_twice_is_found(check, definition):
    errors = check({"base/a.h": "struct table {", "cli/b.c": f"/*\n*/\n{definition}"})
    assert [error.partition(": give")[0] for error in errors] == [
        "base/a.h:1: error: the type table is also defined at cli/b.c:3",
        "cli/b.c:3: error: the type table is also defined at base/a.h:1"]


def test_type_may_be_declared_and_used_anywhere_and_defined_again_in_the_model(check):
    assert check({
        "base/a.h": "struct table {", "tests/nicsim/a.c": "struct table {",
        "cli/b.c": "struct table;\nstruct table t = {};\n/* struct table { */\n"
                   "struct table *f(void) {\ntypedef void visit(struct table *table);"}) == []


def test_folder_is_refused_from_its_33rd_file(check):
    full = {f"base/{number}.c": "" for number in range(32)}
    assert check({**full, "base/below/a.c": ""}) == []
    assert check({"base/a.h": ""}) == ["base/: error: 33 files, over the limit of 32: split it"]
