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
    ("tests/unit/a.c", '#include "engine/engine.h"\nputs("x");'),
    ("base/a.c", '/* exit(1) */ snprintf(s, n, "printf() to stderr");'),
    ("engine/a.c", "struct error *err; ops->exit(err); pthread_exit(0);"),
    ("base/guard/guard.c", "unlinkat(fd, name, 0); ftruncate(fd, 0);"),
    ("tests/nicsim/a.c", "unlink(path);"),
    ("writer/a.c", '/* unlink(path) */ guard_remove(path); ops->remove(x); fopen(path, "re");'),
])
def test_good_code_passes(path, text):
    assert layers.findings(path, text) == []
