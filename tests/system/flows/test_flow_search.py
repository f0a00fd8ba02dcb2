"""`rcap flows` gives one answer, whether from flow files, from packets or from both."""

import csv
import json
import random
import shutil
import signal
import subprocess

import pytest

import archives
import env
import flowfiles
import frames
import pcapfile
import tunnels
from flowsearch import RULES, START_NS, at, flows, record, spread
from frames import TCP, UDP

HOSTS = {4: ["10.0.0.1", "10.0.0.12", "10.0.1.1", "192.0.2.1"],
         6: ["2001:db8::1", "2001:db8::1:1", "2001:0:5::2", "::1"]}
PORTS = [53, 80, 443, 40000]
SECONDS, COUNT = 240, 2400


def random_packet(rng, number):
    version = rng.choice([4, 4, 6])
    src, dst = rng.sample(HOSTS[version], 2)
    return frames.numbered(number, rng.randrange(80, 300), protocol=rng.choice([TCP, UDP]),
                           version=version, sport=rng.choice(PORTS), dport=rng.choice(PORTS),
                           src=src, dst=dst, tags=rng.choice([(), (), (5,), (6, 5)]))


def odd_packets(rng, number):
    version = rng.choice([4, 6])
    ends = dict(zip(("src", "dst"), rng.sample(HOSTS[version], 2)))
    pieces = frames.fragments(number, version=version, dport=53, **ends)
    return rng.choice([pieces, pieces[::-1], pieces[1:], [frames.arp_request(number, "10.0.0.1")],
                       [frames.ip_frame(4, 1, bytes([8]) + bytes(7), *rng.sample(HOSTS[4], 2))]])


def random_filter(rng, depth=2):
    if depth and rng.random() < 0.6:
        return (f"{rng.choice(['', '', 'not '])}({random_filter(rng, depth - 1)} "
                f"{rng.choice(['and', 'or', 'or'])} {random_filter(rng, depth - 1)})")
    way = rng.choice(["", "src ", "dst "])
    return rng.choice([
        f"{way}host {rng.choice(HOSTS[4])}", f"{way}host {rng.choice(HOSTS[6])}",
        f"{way}net {rng.choice(['10.0.0.0/24', '10.0.0.0/23', '2001:db8::/32', '2001::/32'])}",
        f"{way}port {rng.choice(PORTS)}", f"{way}portrange 50-100",
        rng.choice(["tcp", "udp", "ip6", "not port 53"])])


@pytest.fixture
def capture(workdir):
    rng = random.Random(1)
    return pcapfile.write(workdir / "in.pcap",
                          spread([random_packet(rng, n) for n in range(COUNT)], SECONDS))


def count(rcap, capture, *args):
    return rcap.read(capture, *args).stats["matched"]


@pytest.mark.slow
def test_records_and_packets_agree_on_random_filters_and_windows(rcap, workdir):
    rng = random.Random(2)
    groups = [odd_packets(rng, n) if n % 7 == 0 else [random_packet(rng, n)] for n in range(COUNT)]
    capture = pcapfile.write(workdir / "in.pcap", [
        pcapfile.Record(START_NS + n * 10**8 + i, packet, len(packet))
        for n, group in enumerate(groups) for i, packet in enumerate(group)])
    recording, nonempty = record(rcap, capture), 0
    for _ in range(30):
        text = rng.choice(["", "", "", "vlan 5 and "]) + random_filter(rng)
        if rcap.spawn("-r", capture, "-d", text, stdout=subprocess.DEVNULL).process.wait():
            continue  # it can match nothing
        for source, step in (recording / "conns", 60), (recording, 1):
            start, end = sorted(rng.sample(range(0, SECONDS + 1, step), 2))
            question = ["--from", at(start), "--to", at(end), text]
            stored, made = (flows(rcap, "-r", path, *question) for path in (source, capture))
            assert stored.sent == made.sent, question
            assert "flow file" in stored.said and "counted whole" not in stored.said, question
            assert "answering from packets" in made.said
            nonempty += bool(made.sent)
    assert nonempty > 30


@pytest.mark.parametrize("text", ["src host 10.0.0.1", "host 10.0.0.1 or 10.0.1.1", "dst port 80",
                                  "ip6 and not src net 2001:db8::/32", "vlan 5 and udp"])
def test_a_filter_counts_the_packets_that_it_would_capture(rcap, capture, text):
    recording = record(rcap, capture)
    (recording / "rcap.rules").write_text(RULES)
    answer = flows(rcap, "-r", recording, text)
    assert answer.said == "rcap: answering from 4 flow files\n"
    assert answer.packets == count(rcap, capture, text) > 0


def test_a_long_flow_is_one_row(rcap, workdir):
    packets = [frames.numbered(n, 100, outgoing=n % 3 > 0) for n in range(300)]
    capture = pcapfile.write(workdir / "in.pcap", spread(packets, 300))
    for source in capture, record(rcap, capture):
        row, = flows(rcap, "-r", source).rows
        assert (row["src"], row["packets"], row["reverse_bytes"]) == (frames.FAR_IP[4], 100, 20000)
        assert (row["first_ns"], row["last_ns"]) == (START_NS, START_NS + 299 * 10**9)


def test_overlapping_outputs_count_each_packet_once(rcap, capture):
    recording = record(rcap, capture, """
        output conns flows rotate 1m
        output dns flows rotate 90s
        output up flows
        output web
        capture conns: tcp
        capture dns: port 53
        capture up: src net 10.0.0.0/8
        capture web: port 443""")
    text = "tcp or port 53 or 443 or src net 10.0.0.0/8"
    assert flows(rcap, "-r", recording).packets == count(rcap, capture, text)


def test_the_same_records_twice_count_once(rcap, capture):
    recording = record(rcap, capture, RULES + "\noutput again flows rotate 50s\ncapture again: any")
    file = next((recording / "again").glob("*.jsonl"))
    for more in [], ["-r", file], ["-r", capture]:
        assert flows(rcap, "-r", recording, *more).packets == COUNT


@pytest.mark.parametrize("gone", ["conns/*1.jsonl.zst", "conns/*2.jsonl.zst", "conns/*4.jsonl.zst",
                                  "conns/*.json", "all/*0[1-5].pcap"])
def test_what_one_output_lacks_comes_from_the_other(rcap, capture, gone):
    recording = record(rcap, capture)
    assert [path.unlink() for path in list(recording.glob(gone))]
    assert flows(rcap, "-r", recording).sent == flows(rcap, "-r", capture).sent


def test_a_record_that_the_window_cuts_is_counted_whole_without_packets(rcap, workdir):
    capture = pcapfile.write(workdir / "in.pcap", spread(frames.stream(120), 120))
    for output, packets in ("all cutoff 100B", 60), ("all", 20):
        recording = record(rcap, capture, RULES.replace("all rotate", f"{output} rotate"))
        answer = flows(rcap, "-r", recording, "--from", at(100))
        assert (answer.packets, "1 record is counted whole" in answer.said) == (
            packets, packets == 60)
        shutil.rmtree(recording)


def test_a_filter_that_needs_packets_says_what_it_cannot_reach(rcap, capture):
    recording = record(rcap, capture)
    answer = flows(rcap, "-r", recording, "greater 200")
    assert answer.packets == count(rcap, capture, "greater 200")
    assert "from packets: the filter needs more" in answer.said and "warning" not in answer.said
    next(recording.glob("all/*01.pcap")).unlink()
    assert "warning: the flows before" in flows(rcap, "-r", recording, "greater 200").said
    assert "holds no packets" in flows(rcap, "-r", recording / "conns", "greater 9", status=1).said


@pytest.mark.parametrize("compress", ["", "compress zstd"])
def test_a_torn_file_is_named_unless_it_is_still_growing(rcap, capture, compress):
    recording = record(rcap, capture, f"output conns flows {compress}\ncapture conns: any")
    path, = flowfiles.finished(archives.Archive(recording / "conns"))
    path.write_bytes(path.read_bytes()[:path.stat().st_size * 3 // 4])
    torn = flows(rcap, "-r", recording, status=1)
    assert path.name in torn.said and 0 < torn.packets < COUNT
    archives.sidecar_path(path).unlink()
    for source in path.rename(f"{path}.part"), recording:
        assert flows(rcap, "-r", source).sent == torn.sent


def test_damage_is_named_and_the_other_lines_count(rcap, capture, workdir):
    lines = flows(rcap, "-r", capture).text.splitlines(keepends=True)
    for damage, text in ("{}\n", ""), ("\0" * 900000 + "\n", ""), ("\0\n", "host 10.0.0.1"):
        (workdir / "f").write_text("".join([lines[0], damage, *lines[1:]]))
        answer = flows(rcap, "-r", "f", text, status=1)
        assert f"f: the line at byte {len(lines[0])} is no flow record" in answer.said
        assert answer.packets == count(rcap, capture, text)


def test_lines_that_another_program_rewrote_are_read(rcap, capture, workdir):
    made = flows(rcap, "-r", capture)
    (workdir / "f").write_text("\n".join(json.dumps(row, sort_keys=True) for row in made.rows))
    assert flows(rcap, "-r", "f", "-r", "./f").text == made.text


def test_threads_share_a_large_file_and_miss_no_line(rcap, capture, workdir):
    made = flows(rcap, "-r", capture)
    times = 40 * 10**6 // len(made.text)
    (workdir / "f").write_text(made.text * times)
    for text in "", "host 10.0.0.1 or 10.0.0.12":
        assert flows(rcap, "-r", "f", text).packets == times * count(rcap, capture, text)


def test_top_talkers(rcap, workdir):
    packets = [frames.numbered(0, size, src=src, dst=dst, dport=port, outgoing=back)
               for size, src, dst, port, back in [
                   (100, "10.0.0.1", "10.0.0.2", 80, 0), (900, "10.0.0.1", "10.0.0.2", 80, 1),
                   (300, "10.0.0.3", "10.0.0.1", 53, 0), (200, "10.0.0.2", "10.0.0.1", 53, 0)]]
    capture = pcapfile.write(workdir / "in.pcap", packets)

    def top(by, *keys):
        return [tuple(row[key] for key in (*keys, "bytes", "reverse_bytes"))
                for row in flows(rcap, "-r", capture, "--by", by, "--top", "2").rows]

    assert top("flow", "dst_port") == [(80, 100, 900), (53, 300, 0)]
    assert top("host", "host") == [("10.0.0.1", 100, 1400), ("10.0.0.2", 1100, 100)]
    assert top("pair", "src", "dst") == [("10.0.0.1", "10.0.0.2", 100, 1100),
                                         ("10.0.0.3", "10.0.0.1", 300, 0)]
    assert top("port", "protocol", "port") == [(17, 80, 100, 900), (17, 53, 500, 0)]
    heading, row, total = flows(rcap, "-r", capture, "--top", "1", form=()).text.splitlines()
    assert row.split()[2:-1] == "0.000 udp 10.0.0.1:40000 10.0.0.2:80 1 100 1 900".split()
    assert heading.index("DESTINATION") == row.index("10.0.0.2")
    assert total == "3 flows, 4 packets and 1500 bytes in all"


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_the_top_rows_are_the_largest_and_then_the_earliest(rcap, workdir, order):
    sizes = sorted((100 + n // 3 for n in range(200)), reverse=order == "falling")
    if order == "shuffled":
        random.Random(1).shuffle(sizes)
    capture = pcapfile.write(workdir / "in.pcap", [
        frames.numbered(n, size, dport=1000 + n) for n, size in enumerate(sizes)])
    ranked = sorted(range(200), key=lambda n: -sizes[n])
    for top in 1, 7, 99, 100, 199, 200, 201:
        rows = flows(rcap, "-r", capture, "--top", str(top)).rows
        assert [row["dst_port"] - 1000 for row in rows] == ranked[:top]


@pytest.mark.parametrize("by", ["flow", "host", "pair", "port"])
def test_csv_has_the_values_of_json_and_no_formula(rcap, capture, by):
    question = ["-r", capture, "--by", by]
    table = list(csv.DictReader(flows(rcap, *question, form=["--csv"]).text.splitlines()))
    assert not [cell for row in table for cell in row.values() if cell.startswith(tuple("=+-@"))]
    assert [{key: cell for key, cell in row.items() if key not in ("first", "last")}
            for row in table] == [
        {key: ";".join(map(str, value)) if isinstance(value, list) else str(value)
         for key, value in row.items() if key != "version"} for row in flows(rcap, *question).rows]


def test_decap_dedup_and_a_count_go_to_the_packets(rcap, workdir):
    packets = [tunnels.vxlan(frames.numbered(n // 2), 7) for n in range(20)]
    recording = record(rcap, pcapfile.write(workdir / "in.pcap", packets))
    for args, port, count in [([], 4789, 20), (["-c", "3"], 4789, 3),
                              (["--decap", "all"], frames.PORT, 20),
                              (["--decap", "all", "--dedup", "1ms"], frames.PORT, 10)]:
        row, = flows(rcap, "-r", recording, *args).rows
        assert (row["dst_port"], row["packets"]) == (port, count)


def test_live_flows_add_up(rcap, link, workdir):
    with open(workdir / "out", "w") as out:
        run = rcap.spawn("flows", "-i", link.interface, "--backend", link.backend, "--json",
                         "-c", "30", f"udp port {frames.PORT}", host=link.host, stdout=out)
    run.wait_for_text("listening on")
    link.send([frames.numbered(0, dport=1), *frames.stream(30, flows=3)])
    run.wait()
    assert [row["packets"] for row in flowfiles.read(workdir / "out")] == [10] * 3


def test_a_running_recorder_is_searched_up_to_its_newest_packet(rcap, veth):
    run = archives.Recorder(rcap, veth, RULES.replace("all: any", "all: udp"))
    packets = frames.stream(50, flows=5)
    veth.send(packets)
    run["all"].wait_for(packets[-1])
    recording = run["all"].path.parent
    env.wait_until(lambda: flows(rcap, "-r", recording, "udp").packets == 50, "all the packets")
    run.stop()
    assert flows(rcap, "-r", recording, "udp").packets == 50


@pytest.mark.parametrize("with_file", [False, True])
def test_an_interrupted_search_of_files_is_not_whole(rcap, capture, with_file):
    """The pipe has only early packets, so the merge waits for it before it reads on."""
    run = rcap.spawn("flows", "-r", "-", *["-r", capture] * with_file, stdin=subprocess.PIPE,
                     stdout=subprocess.DEVNULL)
    with run.process.stdin as pipe:
        pipe.write(capture.read_bytes()[:1000])
        pipe.flush()
        run.wait_for_text("reading from")
        run.signal(signal.SIGINT)
        assert ("interrupted" in run.wait(int(with_file))) == with_file


@pytest.mark.parametrize("args, cause", [
    ("--by vlan", "cannot add up by 'vlan'"), ("--top 0", "invalid number of rows"),
    ("--csv", "--json and --csv"), ("-w x", "-w does not apply to rcap flows"),
    ("port 99999", "99999"), ("-r missing", "missing: No such file")])
def test_bad_requests_are_refused(rcap, small_capture, args, cause):
    answer = flows(rcap, "-r", small_capture, *args.split(), status=1)
    assert cause in answer.said and not answer.text


def test_counts_from_packets_that_were_cut_off_get_a_warning(rcap, workdir):
    source = pcapfile.write(workdir / "in.pcap", spread(frames.stream(100, 1000), 100))
    recording = record(rcap, source, RULES.replace("rotate 20s", "cutoff 20kB"))
    warning = "has only the first 20.0 kB of each flow"
    whole, cut = flows(rcap, "-r", recording), flows(rcap, "-r", recording / "all")
    assert (whole.packets, warning in whole.said) == (100, False)
    assert (cut.packets, warning in cut.said) == (20, True)
    assert warning in flows(rcap, "-r", recording, "greater 1").said
    assert warning not in flows(rcap, "-r", recording / "all", "--from", at(200)).said
    # Packets that were cut off cannot divide a record.
    assert flows(rcap, "-r", recording, "--from", at(10)).packets >= 90


def test_the_list_of_what_is_held_has_flow_outputs(rcap, workdir):
    def listed():
        with open(workdir / "list", "w+") as out:
            rcap.spawn("index", "--list", recording, stdout=out).wait()
            out.seek(0)
            return [line.split() for line in out][1:]

    source = pcapfile.write(workdir / "in.pcap", spread(frames.stream(300), 150))
    recording = record(rcap, source)
    packets, records = listed()
    assert records[:5] == [str(recording / "conns"), *packets[1:3], "3", "flows"]
    assert records[7:] == packets[7:] == ["300", "0", "0"]
    last = flowfiles.finished(archives.Archive(recording / "conns"))[-1]
    archives.sidecar_path(last).unlink()
    last.rename(f"{last}.part")
    still_open = listed()[1]
    assert (still_open[:5], still_open[7:]) == (records[:5], records[7:])
