"""Each flag under tcpdump and under rcap: the same files, output, messages and exit code.

A row that expects a difference says what each program does, and names its line of docs/tcpdump.md.
"""

import pwd
import re
import shlex
import signal
import subprocess
import time

import pytest

import env
import frames
import pcapfile
import sidebyside

IN, OUT = frames.stream(4, 200), frames.stream(2, 200, first=4, outgoing=True)
EARLIER = b"an earlier capture"


class Row:
    """Keywords that name a field of the Outcome hold (tcpdump's, rcap's): values or patterns."""

    def __init__(self, line, topic=None, stdin=None, earlier=None, **differences):
        assert bool(topic) == bool(differences)
        self.line, self.topic, self.differences = line, topic, differences
        self.args, self.stdin, self.earlier = shlex.split(line), stdin, earlier

    def check(self, programs):
        theirs, ours = (program.outcome() for program in programs)
        for field in sidebyside.Outcome._fields:
            found = getattr(theirs, field), getattr(ours, field)
            if field not in self.differences:
                assert found[1] == found[0], (field, theirs.stderr, ours.stderr)
                continue
            assert found[1] != found[0], field
            for value, expected in zip(found, self.differences[field]):
                if field == "files":
                    assert {name: describe(file) for name, file in value.items()} == expected
                elif isinstance(expected, str):
                    assert re.search(expected, value, re.DOTALL), field
                else:
                    assert value == expected, field
        if self.topic:
            assert_documented(self.topic)


def describe(file):
    """The number of packets, with "ns" after it in a nanosecond file."""
    if isinstance(file, bytes):
        return file
    if file.snaplen == 20 and {len(record.data) for record in file.records} == {20}:
        return f"{len(file.records)} of 20 bytes"
    return f"{len(file.records)} ns" if file.nano else len(file.records)


def assert_documented(topic):
    assert f"\n| {topic} |" in (env.ROOT / "docs/tcpdump.md").read_text()


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.line)


@pytest.fixture(scope="module")
def big():
    """3.5 MB: three files of a million bytes, and a part of one."""
    return frames.stream(390, 9000)


@pytest.fixture
def inputs(workdir, big):
    mixed = frames.stream(10) + frames.stream(6, first=10, protocol=frames.TCP)
    pcapfile.write(workdir / "in.pcap", mixed, nano=False)
    pcapfile.write(workdir / "nano.pcap", [
        pcapfile.Record(pcapfile.EPOCH_NS + i * 1001, frame, len(frame))
        for i, frame in enumerate(IN)])
    pcapfile.write(workdir / "big.pcap", big, nano=False)
    pcapfile.write(workdir / "slow.pcap", [
        pcapfile.Record(pcapfile.EPOCH_NS + i * 30 * 10**9, frame, len(frame))
        for i, frame in enumerate(IN)], nano=False)
    (workdir / "torn.pcap").write_bytes((workdir / "in.pcap").read_bytes()[:-5])
    (workdir / "filter").write_text("# the web\ntcp and  # only\n  port 5201\n")
    (workdir / "list").write_text("../in.pcap\n")
    (workdir / "lists").write_text("../slow.pcap\n../in.pcap\n")
    (workdir / "no-shebang").write_text("exit 0\n")
    for path in workdir.iterdir():
        path.chmod(0o755)


READ, BIG = "-r ../in.pcap -w o.pcap", "-r ../big.pcap -w o.pcap"
WARNS = ("^reading from [^\n]*$", "^warning: ")


@each([
    Row(READ),
    Row(READ, earlier={"o.pcap": EARLIER * 1000}),
    Row("-r - -w - tcp", stdin="in.pcap"),
    Row(f"{READ} port 9"),
    Row("-nnqlvr ../in.pcap tcp -wo.pcap and -Uc3 port 5201"),
    Row(f"{READ} -O -p -B 4096 --immediate-mode -- udp"),
    Row(f"{READ} -c 3"),
    Row(f"{READ} -F ../filter"),
    Row("-V ../list -w o.pcap"),
    Row("-r ../in.pcap --count"),
    Row("-r ../in.pcap -netX"),
    Row(f"{READ} -e -X"),
    Row("-r ../in.pcap --count -c 1 tcp"),
    Row(f"{READ} --nano"),
    Row(f"{READ} --time-stamp-precision nano"),
    Row("-r ../nano.pcap -w o.pcap --nano"),
    Row("-r ../nano.pcap -w o.pcap --micro"),
    Row("-r ../nano.pcap -w o.pcap --time-stamp-precision=micro"),
    Row(f"{BIG} -C 1"),
    Row(f"{BIG} -C 1 -W 1"),
    Row(f"{BIG} -C 1 -W 3"),
    Row(f"{BIG} -C 1 -W 10"),
    Row(f"{BIG} -C 1 -W 11"),
    Row("-r ../in.pcap -w o-%Y.pcap -C 1"),
    Row("-r ../in.pcap -w o-%Y.pcap -G 0"),
    Row("-d tcp port 80"),
    Row("-dd -i near0 -s 96 ip6"),
    Row("-ddd -r ../in.pcap host 192.0.2.1", "Messages", stderr=("^reading from", "^$")),
    Row("-d -y RAW udp"),
    # Errors.
    Row(f"{READ} -c 0"),
    Row(f"{READ} -s 262145"),
    Row(f"{READ} -B 0"),
    Row(f"{READ} -C 0.5"),
    Row(f"{READ} -C 0"),
    Row(f"{READ} -G -1"),
    Row(f"{READ} -C 1 -W 0"),
    Row(f"{READ} --time-stamp-precision pico"),
    Row("-i near0 -w o.pcap -F ../missing"),
    Row("-r ../missing.pcap -w o.pcap"),
    Row("-i nope -w o.pcap", "Messages", stderr=("^nope: No such device exists\n\\(",
                                                 "^nope: No such device exists$")),
    Row("-i down0 -w o.pcap"),
    Row("-i 99 -w o.pcap"),
    Row("-i near0 -w o.pcap tcp port", earlier={"o.pcap": EARLIER}),
    Row("-i near0 -w o.pcap tcp prot 1", "Messages",
        stderr=("syntax error$", "syntax error at 'prot'; did you mean 'port'")),
    Row("-i near0 -w o.pcap ip and ip6"),
    Row("-i near0 -w missing/o.pcap"),
    Row("-i near0 -w o.pcap -y RAW"),
    Row("-i near0 -w o.pcap -y NOPE"),
    Row("-i near0 -w o.pcap -j nope"),
    Row("-i near0 -w o.pcap -Q sideways", "Messages",
        stderr=("unknown capture direction `sideways'", "unknown capture direction 'sideways'")),
    Row("-i near0 -Z no-such-user"),
    Row("-k", "Messages", stderr=("invalid option.*Usage", "^unknown flag -k$")),
    Row("--packet-buffered=1", "Messages", stderr=("Usage", "^--packet-buffered takes no value$")),
    # Differences.
    Row("-r ../nano.pcap -w o.pcap", "Precision", files=({"o.pcap": 4}, {"o.pcap": "4 ns"})),
    Row("-r ../torn.pcap -w o.pcap", "Messages", stderr=("truncated", "torn.pcap.*torn.pcap")),
    Row(f"{READ} -i near0", "Flags without effect", stderr=WARNS),
    Row(f"{READ} -s 20", "`-s` with `-r`", files=({"o.pcap": 16}, {"o.pcap": "16 of 20 bytes"})),
    Row(f"{READ} -W 3", "Flags without effect", stderr=WARNS),
    Row(f"{READ} -F ../filter udp", "Flags without effect", stderr=WARNS),
    Row("-r ../in.pcap -w - -z rm", "Flags without effect", stderr=WARNS),
    Row("-r ../in.pcap -w o.pcap.gz", "Format", stderr=WARNS),
    Row(f"{READ} -u", "Dissection flags", stderr=WARNS),
    Row("-r ../in.pcap -T rtp", "Dissection flags", status=(0, 1), stdout=("udp/rtp", "^$"),
        stderr=("^reading", "^-T is for dissecting")),
    Row(f"{READ} -X --print", "Dissection flags", status=(0, 1), stdout=("0x0000", "^$"),
        files=({"o.pcap": 16}, {}), stderr=("^reading", "^--print is for dissecting")),
    Row(f"{READ} -r ../slow.pcap", "Several `-r`", files=({"o.pcap": 4}, {"o.pcap": 20}),
        stderr=("^[^\n]*slow[^\n]*$", "in.pcap.*slow.pcap")),
    Row(f"{READ} -V ../list", "Several `-r`", status=(1, 0), files=({}, {"o.pcap": 32}),
        stderr=("mutually exclusive", "^reading")),
    Row(f"{BIG} -C 2m", "Units", status=(1, 0), files=({}, {"o.pcap": 233, "o.pcap1": 157}),
        stderr=("invalid file size", "^reading")),
    Row(f"{READ} -c 3x", "Units", status=(0, 1), files=({"o.pcap": 3}, {}),
        stderr=("^reading", "invalid packet count 3x")),
    Row(f"{BIG} -C 2", "Existing files", earlier={"o.pcap": EARLIER},
        files=({"o.pcap": 222, "o.pcap1": 168},
               {"o.pcap": EARLIER, "o.pcap1": 222, "o.pcap2": 168})),
    Row(f"{READ} -C 1 -W 2", "Restarted ring", earlier={"o.pcap0": EARLIER},
        files=({"o.pcap0": 16}, {"o.pcap0": EARLIER, "o.pcap1": 16})),
    Row(f"{READ} -G 100 -C 1 -W 2", "`-C`, `-G` and `-W` together", status=(0, 1),
        files=({"o.pcap0": 16}, {}), stderr=("^reading", "together")),
    Row(f"{READ} -C 1 -W 1000001", "Ring size", status=(0, 1),
        files=({"o.pcap0000000": 16}, {}), stderr=("^reading", "at most 1000000 files")),
    Row(f"{READ} -C 1 -W 1 -z true", "`-z` with a ring of one", status=(0, 1),
        files=({"o.pcap": 16}, {}), stderr=("^reading", "ring of one")),
    Row("-r ../slow.pcap -w o.pcap -G 60", "`-G` with `-r`",
        files=({"o.pcap": 4}, {"o.pcap": 2, "o.pcap1": 2})),
    Row(f"{READ} -z rm", "`-z` and the last file", files=({"o.pcap": 16}, {})),
    Row(f"{BIG} -C 2 -z false", "`-z` failures",
        stderr=("^reading[^\n]*$", "false o.pcap1: exit status 1")),
    Row(f"{BIG} -C 2 -z ../no-shebang", "`-z` failures",
        stderr=("^reading[^\n]*$", "Exec format error")),
    Row("-r ../in.pcap -w /dev/full", "Write errors", status=(0, 1),
        stderr=("^reading[^\n]*$", "cannot write /dev/full: No space left")),
])
def test_without_traffic(veth, workdir, inputs, row):
    veth.near.ip("link", "add", "name", "down0", "type", "veth", "peer", "name", "down1")
    stdin = row.stdin and (workdir / row.stdin).read_bytes()
    row.check(sidebyside.start(veth.near, workdir, row.args, stdin=stdin, earlier=row.earlier))


def test_list_of_files_is_merged_by_time(near, workdir, inputs):
    theirs, ours = (program.outcome().files["o.pcap"] for program in
                    sidebyside.start(near, workdir, ["-V", "../lists", "-w", "o.pcap"]))
    assert sorted(ours.records) == sorted(theirs.records)
    assert ours.times_ns == sorted(ours.times_ns) != theirs.times_ns
    assert_documented("Several `-r`")


@pytest.mark.parametrize("line", ["-J -i near0", "-L -i near0", "-L -i any", "-L"])
def test_lists_of_clocks_and_link_types(veth, workdir, line):
    theirs, ours = (program.outcome()
                    for program in sidebyside.start(veth.near, workdir, line.split()))
    assert ours.status == theirs.status == 0
    assert ours.stdout.splitlines() == [
        text for text in (theirs.stdout + theirs.stderr).splitlines() if "DOCSIS" not in text]
    assert_documented("`-L`, `-J`, `-y`")


def test_interface_list_keeps_tcpdumps_numbers(veth, workdir):
    theirs, ours = (program.outcome() for program in sidebyside.start(veth.near, workdir, ["-D"]))
    assert ours.status == theirs.status == 0
    assert ours.stdout.splitlines() == [line for line in theirs.stdout.splitlines()
                                        if re.match(r"\d+\.(near0|any|lo) ", line)]
    assert len(ours.stdout.splitlines()) == 3
    assert_documented("`-D`")


# Without --immediate-mode, tcpdump holds packets for a second.
LIVE = "--immediate-mode --micro -w o.pcap"
COOKED = ("^data link type LINUX_SLL2?\nlistening on any", "^listening on any")


@each([
    Row("-i near0 -c 6 --micro -w o.pcap"),
    Row("-i near0 -c 6 --micro --immediate-mode -U -w -"),
    Row(f"{LIVE} -c 6"),
    Row(f"{LIVE} -c 6 -i 1"),
    Row(f"{LIVE} -c 6 -i near0 -s 0 -nn -q -l -B 4096 -Q inout -j host -Z nobody"),
    Row(f"{LIVE} -c 6 -i near0 -s 64"),
    Row(f"{LIVE} -c 6 -i near0 --nano"),
    Row(f"{LIVE} -c 1 -i near0 ip and udp[12:4] = 2"),
    Row(f"{LIVE} -c 2 -i near0 src port 5201"),
    Row(f"{LIVE} -c 6 -i any", "Messages", stderr=COOKED),
    Row(f"{LIVE} -c 6 -i any -y LINUX_SLL -s 64", "Messages", stderr=COOKED),
    Row(f"{LIVE} -c 6 -i near0 -j adapter", "Messages",
        stderr=("not supported by that device\n", "not supported by that device; using host time")),
    Row("-i near0 -c 6 --immediate-mode -w o.pcap", "Precision",
        files=({"o.pcap": 6}, {"o.pcap": "6 ns"})),
    Row(f"{LIVE} -c 2 -i near0 -Q out", "Received by filter",
        stderr=("\n6 packets received", "\n2 packets received")),
    Row(f"{LIVE} -c 2 -i near0 -Q in", "Received by filter",
        stderr=("\n6 packets received", "\n2 packets received")),
])
def test_with_traffic(veth, workdir, row):
    programs = sidebyside.listen(veth.near, workdir, row.args)
    programs[0].pause()  # or its count of received packets would depend on timing
    veth.send(IN)
    veth.send_out(OUT)
    programs[0].resume()
    row.check(programs)


def listen_and_send(veth, workdir, line=""):
    programs = sidebyside.listen(veth.near, workdir, shlex.split(f"-i near0 -U {LIVE} {line}"))
    send_and_wait(veth, programs, IN)
    return programs


def send_and_wait(veth, programs, packets):
    veth.send(packets)
    for program in programs:
        program.wait_for_frame(packets[-1])


def interrupt(programs, number=signal.SIGINT):
    for program in programs:
        program.signal(number)
    return programs


def assert_alike(programs):
    Row("").check(programs)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_stop_signals(veth, workdir, name):
    assert_alike(interrupt(listen_and_send(veth, workdir), signal.Signals[name]))


def test_usr1_prints_the_counts_and_goes_on(veth, workdir):
    programs = interrupt(listen_and_send(veth, workdir), signal.SIGUSR1)
    for program in programs:
        program.wait_for_text("4 packets captured, 4 packets received by filter, 0 packets dropped")
    send_and_wait(veth, programs, frames.stream(1, first=9))
    assert_alike(interrupt(programs))


def test_usr2_brings_the_file_up_to_date(veth, workdir):
    programs = sidebyside.listen(veth.near, workdir, shlex.split(f"-i near0 {LIVE}"))
    veth.send(IN)
    for program in programs:
        env.wait_until(lambda: program.signal(signal.SIGUSR2) or
                       IN[-1] in (program.directory / "o.pcap").read_bytes(), "the flush")
    assert_alike(interrupt(programs))


def test_verbose_counts_on_standard_error(veth, workdir):
    programs = listen_and_send(veth, workdir, "-v")
    for program in programs:
        program.wait_for_text("Got 4\n")  # a carriage return, read as text
    assert [program.outcome().status for program in interrupt(programs)] == [0, 0]


@pytest.mark.parametrize("flag, rise", [("", 2), ("-p", 0)])
def test_promiscuous_mode(veth, workdir, flag, rise):
    programs = listen_and_send(veth, workdir, flag)
    assert veth.promiscuity() == rise
    assert_alike(interrupt(programs))
    assert veth.promiscuity() == 0


def test_user_owns_a_single_file_in_a_root_only_directory(veth, rcap, workdir):
    env.need_tools("tcpdump")
    workdir.chmod(0o755)
    for name, program in ("theirs", "tcpdump"), ("ours", None):
        run = rcap.spawn("-i", "near0", "-Z", "nobody", "-w", name, host=veth.near, program=program)
        run.wait_for_text("listening on")
        run.signal(signal.SIGINT)
        run.wait()
        assert (workdir / name).stat().st_uid == pwd.getpwnam("nobody").pw_uid


def test_deleted_interface(veth, workdir):
    programs = listen_and_send(veth, workdir)
    veth.near.ip("link", "del", "near0")
    Row("", "Messages", stderr=("pcap_loop: The interface disappeared\n4 packets captured",
                                "near0: The interface disappeared\n4 packets captured")
        ).check(programs)


def test_closed_pipe_is_a_normal_end(veth, rcap):
    env.need_tools("tcpdump")
    for program in "tcpdump", None:
        run = rcap.spawn("-i", "near0", "--immediate-mode", "-U", "-w", "-", host=veth.near,
                         program=program, stdout=subprocess.PIPE)
        run.wait_for_text("listening on")
        run.process.stdout.close()
        env.wait_until(lambda: veth.send(IN) or run.process.poll() is not None, "the end")
        assert "dropped by kernel" in run.wait(0)


def two_bursts_a_period_apart(veth, workdir, line, first, second):
    programs = sidebyside.listen(veth.near, workdir, shlex.split(f"-i near0 -U -G 1 {line}"))
    send_and_wait(veth, programs, first)
    time.sleep(1.1)
    send_and_wait(veth, programs, second)
    return [program.outcome() for program in interrupt(programs)]


def frames_of(outcome):
    return [frame for file in outcome.files.values() for frame in file.frames]


def test_time_rotation_names_files_by_their_start(veth, workdir):
    started = int(time.time())
    for outcome in two_bursts_a_period_apart(veth, workdir, "--immediate-mode -w o-%s.pcap",
                                             IN[:2], IN[2:]):
        starts = [int(re.fullmatch(r"o-(\d+)\.pcap", name)[1]) for name in outcome.files]
        assert started <= starts[0] < starts[-1] <= time.time()
        assert (outcome.status, frames_of(outcome)) == (0, IN)


def test_time_rotation_with_one_name_numbers_the_files(veth, workdir):
    theirs, ours = two_bursts_a_period_apart(veth, workdir, LIVE, IN[:3], IN[3:])
    assert (list(theirs.files), frames_of(theirs)) == (["o.pcap"], IN[3:])
    assert list(ours.files)[:2] == ["o.pcap", "o.pcap1"]
    assert sorted(frames_of(ours)) == sorted(IN)
    assert_documented("Existing files")


def test_size_counter_restarts_in_each_period(veth, workdir, big):
    first, second = big[:240], frames.stream(240, 9000, first=240)
    for outcome in two_bursts_a_period_apart(veth, workdir, "-B 16384 -C 1 -w o-%s.pcap",
                                             first, second):
        numbers = {}
        for name in outcome.files:
            stem, number = re.fullmatch(r"(o-\d+\.pcap)(\d*)", name).groups()
            numbers.setdefault(stem, []).append(number)
        assert all(found == ["", "1", "2"][:len(found)] for found in numbers.values())
        assert sum(len(found) > 1 for found in numbers.values()) >= 2
        assert frames_of(outcome) == first + second


def test_hook_takes_no_arguments(veth, workdir, big):
    args = shlex.split("-i near0 --micro -B 16384 -c 390 -C 1 -w o.pcap -z 'gzip -9'")
    programs = sidebyside.listen(veth.near, workdir, args)
    veth.send(big)
    theirs, ours = (program.outcome() for program in programs)
    assert ours.status == theirs.status == 0
    assert list(ours.files) == list(theirs.files) == ["o.pcap", "o.pcap1", "o.pcap2", "o.pcap3"]
    assert [len(re.findall(r"gzip -9,? o\.pcap", outcome.stderr))
            for outcome in (theirs, ours)] == [3, 4]


@pytest.mark.slow
def test_file_limit_ends_a_timed_capture(veth, workdir):
    args = shlex.split("-i near0 --immediate-mode -G 1 -W 2 -w o-%s.pcap")
    theirs, ours = programs = sidebyside.listen(veth.near, workdir, args)
    ours.wait()
    assert theirs.process.poll() is None, "tcpdump looks at the time only when a packet comes"
    env.wait_until(lambda: veth.send(IN[:1]) or theirs.process.poll() is not None, "tcpdump to end")
    for outcome in (program.outcome() for program in programs):
        assert (outcome.status, len(outcome.files)) == (0, 2)
        assert re.search(r"\nMaximum file limit reached: 2\n\d+ packets? captured", outcome.stderr)
    assert_documented("`-G` on a silent link")
