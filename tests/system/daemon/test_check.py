"""`rcap check`, and the samples and manual page that it has to accept."""

import os
import re
import shutil
import subprocess

import pytest

import capture
import env
import examples

PAGE = env.ROOT / "docs/rcap.rules.5"
HEAD = "interface ens1\ndirectory out\n"
SAMPLES = sorted((env.ROOT / "etc").glob("*.rules"))
*RULES_EXAMPLES, REPORT_EXAMPLE = examples.blocks_of_man_page(PAGE.read_text())


@pytest.fixture
def check(workdir):
    """Runs `rcap check`, on a new rcap.rules if given its text, and expects an exit status."""
    def run(*args, text=None, status=0, **options):
        if text is not None:
            (workdir / "rcap.rules").write_text(text)
            args = [*args, "rcap.rules"]
        done = subprocess.run([env.built("rcap"), "check", *args], cwd=workdir,
                              capture_output=True, text=True, timeout=env.PATIENCE_S, **options)
        assert not capture.SANITIZER_REPORT.search(done.stderr), done.stderr
        assert done.returncode == status, done.stderr
        assert done.stdout == "" or status == 0
        return done
    return run


def locations(stderr):
    return re.findall(r"^(?:\S*/)?(\S+:\d+:\d+: \w+):", stderr, re.MULTILINE)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_sample_is_clean(check, sample):
    """The service's own file leaves the interface to its user, and says only that."""
    findings = re.findall(r"(?:warning|error): (.*)", check(sample).stderr)
    assert findings == ["the file names no interface"] * (sample.name == "rcap.rules")


@pytest.mark.parametrize("example", RULES_EXAMPLES, ids=lambda text: text.split("\n")[0])
def test_example_in_the_manual_is_clean(check, workdir, example):
    shutil.copy(env.ROOT / "etc/suspects.txt", workdir)
    missing = [line for line in HEAD.splitlines(keepends=True)
               if not re.search(f"^{line.split()[0]} ", example, re.MULTILINE)]
    assert check(text=example + "".join(missing)).stderr == ""


def test_report_in_the_manual_is_the_real_one(check):
    line = REPORT_EXAMPLE.split("\n")[1].strip()
    assert check(text=f"{line}\ncapture dns: port 53\n", status=1).stderr == REPORT_EXAMPLE


def test_manual_gets_no_warning():
    assert examples.render_man_page(PAGE, "RCAP.RULES(5)").stderr == ""


def test_sound_file_gets_one_line(check):
    done = check("--literal-vlan", text=HEAD + "set s { 53 }\ncapture a: PORT $s\ncount b: ANY\n")
    assert (done.stdout, done.stderr) == ("rcap.rules: ok: 2 rules, 1 output, 1 set\n", "")


def test_needs_no_privilege_and_touches_nothing(check, workdir):
    env.need_root()
    env.need_tools("setpriv")
    shutil.copy(env.built("rcap"), workdir)
    (workdir / "a.rules").write_text("interface absent0\ndirectory out\nmetrics m.prom\n"
                                     "output a fifo a.fifo\ncapture a: tcp\ncapture b: udp\n")
    before = set(workdir.iterdir())
    subprocess.run(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "./rcap",
                    "check", "a.rules"], cwd=workdir, check=True, timeout=env.PATIENCE_S)
    assert set(workdir.iterdir()) == before


def test_warnings_leave_the_file_sound(check):
    done = check(text="output unused\nignore: tcp\ncapture web: tcp port 80\n" + HEAD)
    assert [location.split(":")[1] for location in locations(done.stderr)] == ["1", "3"]
    assert "never" in done.stderr and done.stdout.endswith("; 2 warnings\n")


def test_one_run_reports_errors_of_every_kind_in_order(check, workdir):
    (workdir / "ports.txt").write_text("80\n  70000\n")
    stderr = check(text="capture a: tcp prot 80\n"
                        "output a rotate 100\n"
                        "set ports file ports.txt\n"
                        "count b: port $ports\n"
                        "count c: host $nowhere\n", status=1).stderr
    assert locations(stderr)[0].startswith("rcap.rules:1:")
    assert locations(stderr)[1:] == ["rcap.rules:2:17: error", "ports.txt:2:3: error",
                                     "rcap.rules:3:16: note", "rcap.rules:5:15: error"]


@pytest.mark.parametrize("make, cause", [
    (lambda path: None, "No such file"),
    (lambda path: path.mkdir(), "a directory"),
    (lambda path: path.symlink_to("/dev/zero"), "a device"),
    (os.mkfifo, "nothing writes"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_unreadable_file_is_refused(check, workdir, make, cause):
    make(workdir / "bad")
    stderr = check("bad", status=1).stderr
    assert stderr.startswith("bad: error: ") and cause in stderr
    stderr = check(text="set s file bad\ncount a: port $s\n", status=1).stderr
    assert locations(stderr) == ["rcap.rules:1:12: error"] and cause in stderr


@pytest.mark.parametrize("content, where, cause", [
    (b"\xd4\xc3\xb2\xa1\2\0\4\0", "1:1", "not plain text"),
    ("80".encode("utf-16-le"), "1:1", "no byte-order mark"),
    ("80".encode("utf-16")[:-1], "1:2", "invalid bytes"),
    ("# caf\xe9\ncaf\xe9".encode("latin-1"), "2:4", "invalid bytes"),
], ids=["capture", "no_mark", "half_a_character", "latin1"])
def test_bytes_that_are_not_text_are_refused(check, workdir, content, where, cause):
    (workdir / "bad").write_bytes(content)
    stderr = check("bad", status=1).stderr
    assert stderr.startswith(f"bad:{where}: error: ") and cause in stderr
    stderr = check(text="set s file bad\ncount a: port $s\n", status=1).stderr
    assert locations(stderr) == [f"bad:{where}: error", "rcap.rules:1:12: note"] and cause in stderr


def test_pipe_is_read_with_paths_from_the_current_directory(check, workdir):
    (workdir / "ports.txt").write_text("80\n")
    assert "1 set" in check("/dev/stdin", input="set s file ports.txt\ncount a: port $s").stdout


@pytest.mark.slow
def test_pipe_that_never_ends_is_refused(check, host):
    with host.spawn("sleep", "60", stdout=subprocess.PIPE).stdout as pipe:
        assert "did not end" in check("/dev/stdin", stdin=pipe, status=1).stderr


def test_file_without_rules_is_refused(check):
    assert "has no rules" in check(text="# nothing yet\n", status=1).stderr


@pytest.mark.parametrize("args, cause", [([], "one rules file"), (["a", "b"], "one rules file"),
                                         (["--wrong", "a"], "--wrong"), (["-xy", "a"], "-x")])
def test_bad_arguments(check, args, cause):
    stderr = check(*args, status=1).stderr
    assert cause in stderr and "usage: rcap check" in stderr


def test_set_may_name_protocols(check):
    text = HEAD + "set tunnels { ESP ah 47 }\ncount a: ip proto $tunnels\n"
    assert check(text=text).stderr == ""


@pytest.mark.parametrize("present, missing", [("directory out", "interface"),
                                              ("interface ens1", "directory")])
def test_warns_of_what_run_would_need_from_its_flags(check, present, missing):
    done = check(text=f"{present}\ncapture a: tcp\n")
    assert f"warning: the file names no {missing}" in done.stderr
    assert done.stdout.endswith("; 1 warning\n")


@pytest.mark.parametrize("outputs, status", [(32, 0), (33, 1)])
def test_refuses_more_open_files_than_run_would_write(check, outputs, status):
    text = "interface ens1 queues 64\ndirectory out\n" + "".join(
        f"output o{n} per-queue\ncapture o{n}: port {n + 1}\n" for n in range(outputs))
    assert ("2112 files at once" in check(text=text, status=status).stderr) == bool(status)


def test_refuses_more_queues_than_run_would_start(check):
    text = "interface a queues 40\ninterface b cpus 0-23\ncount all: any\n"
    assert check(text=text).stderr == ""
    assert "65 queues in all" in check(text=f"interface c\n{text}", status=1).stderr


@pytest.mark.parametrize("typed, reading", [
    ("keep 6 Mb", "'6Mb' is read as 6000000 bytes, not bits"),
    ("rotate 1Gib", "'1Gib' is read as 1073741824 bytes, not bits"),
    ("keep 1ms", "'keep 1ms' is read as 1 millisecond"),
    ("rotate 5ms", "'rotate 5ms' is read as 5 milliseconds"),
    ("keep 6m", "'keep 6m' is read as 6 minutes"),
    ("keep 6 MB, 6min rotate 15m", None), ("keep 6gb or 6 minutes", None),
])
def test_says_how_it_reads_a_doubtful_unit(check, typed, reading):
    stderr = check(text=f"{HEAD}output a {typed}\ncapture a: tcp\n").stderr
    assert re.findall(r"rules:3:\d+: warning: (.*)", stderr) == ([reading] if reading else [])


@pytest.mark.parametrize("floor, status", [("5%", 0), ("5 %", 0), ("99 percent", 0), ("0%", 1),
                                           ("100%", 1), ("2.5%", 1), ("%", 1)])
def test_floor_may_be_a_whole_share_of_the_disk(check, floor, status):
    done = check(text=f"interface a\ndirectory out free {floor}\ncapture a: tcp\n", status=status)
    assert ("is not a share of the disk" in done.stderr) == bool(status)
