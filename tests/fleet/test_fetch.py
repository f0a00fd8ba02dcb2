"""What `rcap fleet fetch` reads, leaves unread and names. `rcap -r` is the judge."""

import json
import random
import re
import signal
import struct
import subprocess
import threading
from urllib.parse import unquote, urlsplit

import pytest

import env
import fleet_judge
import fleet_recordings
import frames
import pcapfile
import tunnels
from fabric import points
from flowsearch import START_NS, at

WITH_FLOWS = """output conns flows rotate 1m
                output all rotate 1m index
                capture conns: any
                capture all: any"""
SOUGHT, PEER = "203.0.113.7", "198.51.100.1"


def timed(*bursts):
    """From pairs of a second and the frames that follow it, a microsecond apart."""
    return [pcapfile.Record(START_NS + int(second * 10**9) + 1000 * i, frame, len(frame))
            for second, burst in bursts for i, frame in enumerate(burst)]


def background(minutes):
    return [(second, frames.stream(3, first=second * 3)) for second in range(0, 60 * minutes, 20)]


def flow_id(recording, *args):
    return json.loads(fleet_judge.local("flows", "--json", "-r", recording.directory, *args)
                      .stdout.splitlines()[0])["community_id"]


@pytest.fixture
def site_of(fleet, database, bucket, proxy_for):
    """Ships the recordings. The site then asks through `site.asked_bucket`, a proxy."""
    def ship(*recordings, change=lambda directory: None):
        site = fleet_judge.Site(fleet, recordings, database, bucket)
        for copy in site.copies:
            change(copy.directory)
        site.ship()
        site.remove_local_files()
        site.asked_bucket = proxy_for(bucket)
        return site

    return ship


def captures_asked(site, output="all"):
    """The sequence numbers of the captures of which anything was asked since the last call."""
    asked = {int(number) for request in site.asked_bucket.requests for number in re.findall(
        rf"/{output}-\d+T\d+Z-(\d+)\.pcap", unquote(urlsplit(request.target).path))}
    site.asked_bucket.requests.clear()
    return asked


def test_nothing_is_matched_between_recorders(rcap, site_of):
    datagram = frames.fragments(100, dport=53, src=SOUGHT, dst=PEER)
    mirrored = tunnels.fragments(tunnels.vxlan(frames.numbered(200, 1500, src=SOUGHT)), 9, 800)
    both = frames.stream(6, 200, dport=53)
    two_outputs = "output all index\noutput dns index\ncapture all: any\ncapture dns: port 53"
    first = fleet_recordings.record(rcap, "first", two_outputs, timed(
        (1, datagram[:2]), (2, mirrored[:1]), (3, both), (3.0001, both)))
    second = fleet_recordings.record(
        rcap, "second", "output other index\ncapture other: any",
        timed((1.1, datagram[2:]), (2.1, mirrored[1:]), (3, both), (3.0001, both)))
    site = site_of(first, second)

    assert site.check_fetch() == 24 + len(datagram) + len(mirrored)
    assert site.check_fetch("port 53", by_store=True) == 24 + 2
    assert site.check_fetch("--flow", flow_id(first, "udp and host", PEER)) == 2
    assert site.check_fetch("--decap", "all") == 24 + len(datagram) + len(mirrored)
    assert site.check_fetch("--dedup", "1ms", "port 53") == 12 + 2
    assert site.check_fetch("--cutoff", "300", "not host", SOUGHT, "and port 53") == 4


def test_each_recorder_is_one_interface_before_the_first_packet(rcap, site_of, workdir):
    mixed = """output all format pcapng rotate 1m
               output heads snaplen 96
               capture all: udp
               capture heads: any"""
    names = ["early", "late", "é" * 40]
    site = site_of(*(fleet_recordings.record(rcap, name, mixed, timed(
        (100 * i, frames.stream(2, 200) + frames.stream(2, protocol=frames.TCP)),
        (100 * i + 70, frames.stream(1)))) for i, name in enumerate(names)))
    answer, what = site.ask("fetch", "-w", workdir / "all.pcapng")
    assert (answer.status, answer.said) == (0, ""), what

    shown = subprocess.run(["tshark", "-r", workdir / "all.pcapng", "-T", "fields", "-e",
                            "frame.interface_name"], capture_output=True, text=True, check=True)
    assert shown.stdout.split() == ["early"] * 5 + ["late"] * 5 + ["é" * 31] * 5
    blob, kinds = (workdir / "all.pcapng").read_bytes(), []
    while blob:
        kind, size = struct.unpack_from("=II", blob)
        blob, kinds = blob[size:], [*kinds, kind]
    assert kinds[1:5] == [1, 1, 1, 6] and kinds.count(1) == 3


def test_rdma_takes_the_recorders_for_capture_points(rcap, site_of, workdir):
    path = points.Path(["a", "b"]).run(30, loss=0.3)
    site = site_of(*(fleet_recordings.record(
        rcap, name, "output all\ncapture all: any",
        pcapfile.parse(points.pcap(points.capture([path], name)), name).records) for name in "ab"))
    assert site.ask("fetch", "-w", workdir / "all.pcapng")[0].status == 0
    report = json.loads(fleet_judge.local("rdma", "--json", "-r", workdir / "all.pcapng").stdout)
    assert [(row["from"][-3:], row["to"][-3:], row["lost"]) for row in report["segments"]
            if row["lost"]] == [("(a)", "(b)", path.lost.total())]


def test_flow_records_rule_out_only_what_they_can(rcap, site_of):
    plain = frames.numbered(1, src=SOUGHT, dst=PEER, dport=53)
    datagram = frames.fragments(4, dport=53, src=SOUGHT, dst=PEER)
    unsound = plain[:14] + b"\x41" + plain[15:]
    labelled = plain[:12] + b"\x88\x47\x00\x01\x01\x40" + plain[14:]
    recording = fleet_recordings.record(rcap, "one", WITH_FLOWS, timed(
        *background(10), (70, [plain]), (130, [frames.arp_request(2, SOUGHT, PEER)]),
        (190, [tunnels.vxlan(plain)]), (299, datagram[:1]), (301, datagram[1:]),
        (370, [unsound]), (490, [labelled])))
    site = site_of(recording)
    first = min(int(path.name[-13:-5]) for path in recording.directory.glob("all/*.pcap"))

    for args, packets, minutes in [
        ([f"host {SOUGHT}"], 6, {1, 2, 4, 5, 6, 8}),
        ([f"ip host {SOUGHT}"], 5, {1, 4, 5, 6, 8}),
        ([f"host {SOUGHT} and port 53", "--to", at(330)], 4, {1, 4, 5}),
        ([f"inner (host {SOUGHT})", "--to", at(240)], 1, {3}),
        (["--decap", "all", f"ip host {SOUGHT}", "--to", at(240)], 2, {1, 3}),
        (["--flow", flow_id(recording, "port 53")], 6, {1, 3, 4, 5, 8}),
        (["--flow", "1:wCb3OG7yAFWelaUydu0D+125CLM="], 0, {3}),
        ([f"mpls and host {SOUGHT}"], 1, set(range(10))),
        (["ip host 203.0.113.99", "--from", at(420)], 0, set()),
    ]:
        assert site.check_fetch(*args) == packets, args
        assert {number - first for number in captures_asked(site)} == minutes, args


def drop_flow_file(directory):
    for path in sorted(directory.glob("conns/*"))[2:4]:
        path.unlink()


def drop_last_flow_files(directory):
    """What is left was closed no earlier than the capture, so only its span tells."""
    paths = sorted(directory.glob("conns/*"))
    paths[0].touch()
    for path in paths[2:]:
        path.unlink()


def claim_a_loss(directory):
    flows, sidecar = sorted(directory.glob("conns/*"))[2:4]
    flows.write_text("".join(line for line in flows.read_text().splitlines(True)
                             if SOUGHT not in line))
    sidecar.write_text(json.dumps(
        {**json.loads(sidecar.read_text()), "lost": 1, "bytes": flows.stat().st_size}))


@pytest.mark.parametrize("rules, change", [
    (WITH_FLOWS.replace("conns: any", f"conns: not host {SOUGHT}"), lambda directory: None),
    (WITH_FLOWS, drop_flow_file), (WITH_FLOWS, claim_a_loss),
    (WITH_FLOWS.replace("all rotate 1m", "all rotate 1h"), drop_last_flow_files)],
    ids=["rule", "unshipped", "lossy", "longer"])
def test_the_index_decides_where_records_are_lacking(rcap, site_of, rules, change):
    site = site_of(fleet_recordings.record(rcap, "one", rules, timed(
        *background(3), (70, [frames.numbered(1, src=SOUGHT)]))), change=change)
    assert site.check_fetch("host", SOUGHT) == 1


@pytest.mark.parametrize("options", ["index", "index compress zstd format pcapng", ""])
def test_only_the_ranges_of_the_index_move(rcap, site_of, options):
    rng = random.Random(1)
    filler = frames.numbered(0, 1400)[:42]
    noise = [filler + rng.randbytes(1358) for _ in range(14000)]
    recording = fleet_recordings.record(
        rcap, "one", f"output all rotate 1m {options}\ncapture all: any",
        timed((0, noise[:7000]), (1, [frames.numbered(1, src=SOUGHT)]), (2, noise[7000:10000]),
              (60, noise[10000:])))
    stored = sum(path.stat().st_size for path in recording.directory.glob("all/*"))
    site = site_of(recording)

    for by_store in (False, True):
        proxy = site.asked_bucket
        proxy.bytes_answered, proxy.requests = 0, []
        assert site.check_fetch("host", SOUGHT, by_store=by_store) == 1
        assert proxy.bytes_answered < stored * (0.12 if "zstd" in options else
                                                0.02 if options else 1.1)
        assert len(proxy.requests) < 40


def test_many_captures_wait_for_the_store_together(rcap, site_of):
    """The proxy answers for no index until it is asked for 20 at once."""
    site = site_of(fleet_recordings.record(
        rcap, "one", "output all rotate 1m index\ncapture all: any", timed(*background(20))))
    together = threading.Barrier(20, timeout=env.PATIENCE_S)

    def choose(request):
        if ".rcapidx" in request.target and request.headers["Range"].startswith("bytes=0-"):
            together.wait()

    site.asked_bucket.choose = choose
    assert site.check_fetch("udp") == 180 and not together.broken


@pytest.fixture
def small_site(rcap, site_of):
    return site_of(fleet_recordings.record(rcap, "one", WITH_FLOWS, timed(*background(3))))


@pytest.mark.parametrize("by_store", [False, True])
def test_a_missing_object_is_named_and_the_rest_delivered(small_site, bucket, by_store):
    captures = [key for key in bucket.keys() if key.endswith(".pcap")]
    bucket.delete(captures[0] + ".rcapidx")
    assert small_site.check_fetch("udp", by_store=by_store) == 27

    bucket.delete(captures[1])
    answer, what = small_site.ask("fetch", "--count", "udp", by_store=by_store)
    assert (answer.status, answer.text) == (1, "18 packets\n") and captures[1] in answer.said, what
    assert small_site.check_fetch("--from", at(120), by_store=by_store) == 9

    bucket.put(captures[2], b"no capture at all, though it is named like one")
    bucket.put(captures[0], bucket.get(captures[0])[:-10])
    answer, what = small_site.ask("fetch", "--count", by_store=by_store)
    assert (answer.status, answer.text) == (1, "8 packets\n"), what
    assert all(key in answer.said for key in captures), what


def test_a_capture_that_was_cut_between_two_packets_is_named(rcap, fleet, database, bucket):
    """Only its sidecar tells. The one that a hook has compressed is smaller too, but whole."""
    packets = frames.stream(9, 200)
    site = fleet_judge.Site(fleet, [fleet_recordings.record(
        rcap, "one", "output all rotate 1m\ncapture all: any",
        timed((0, packets), (60, packets)))], database, bucket)
    cut, compressed = sorted(site.copies[0].directory.glob("all/*.pcap"))
    cut.write_bytes(cut.read_bytes()[:-16 - len(packets[-1])])
    subprocess.run(["gzip", compressed], check=True)
    site.spawn_shipper(0, "--once").wait(1)

    for by_store in False, True:
        answer, what = site.ask("fetch", "--count", by_store=by_store)
        assert (answer.status, answer.text) == (1, "17 packets\n"), what
        assert f"{cut.name} is cut short" in answer.said and compressed.name not in answer.said
    answer, what = site.ask("flows")
    assert answer.status == 1 and " 17 packets " in answer.text, what


def test_an_empty_answer_is_a_capture_and_says_so(small_site, workdir):
    answer, what = small_site.ask("fetch", "-w", workdir / "none.pcap", "--from", at(1000))
    assert answer.status == 0 and "no packet matched" in answer.said, what
    assert pcapfile.read(workdir / "none.pcap").records == []


def test_a_signal_ends_the_wait_for_a_stalled_store(rcap, site_of, fleet, workdir):
    site = site_of(fleet_recordings.record(rcap, "one", "output all\ncapture all: any",
                                           timed((0, frames.stream(2000, 1000)))))
    proxy = site.asked_bucket
    proxy.choose = lambda request: "stall" if re.match("bytes=[1-9]",
                                                       request.headers["Range"] or "") else None
    run = fleet.spawn("fetch", "--store", site.store, "-w", workdir / "part.pcap", using=[proxy])
    env.wait_until(lambda: proxy.faults["stall"] and (workdir / "part.pcap").exists(), "a stall")
    run.process.send_signal(signal.SIGINT)
    assert "all-" in run.wait(status=1).said
    assert 0 < len(pcapfile.read(workdir / "part.pcap").records) < 2000


def test_refusals_come_before_the_output_is_touched(fleet, bucket, proxy_for, workdir):
    kept = workdir / "kept.pcap"
    kept.write_text("precious")
    proxy = proxy_for(bucket)

    def said(*args):
        return fleet.run("fetch", "-w", kept, *args, using=[proxy], status=1).said

    assert "give --clickhouse URL, or --store" in said()
    assert "syntax error" in said("--store", bucket.url, "host 192.0.2.7 and and")
    assert not proxy.requests
    assert "holds no shipped capture" in said("--store", f"{bucket.url}/typo")
    bucket.put("v2/one/something", b"x")
    assert "layout is version 2" in said("--store", bucket.url)
    assert kept.read_text() == "precious"


def test_fetched_packets_are_for_their_owner_alone(rcap, site_of, fleet):
    site = site_of(fleet_recordings.record(rcap, "a", WITH_FLOWS, timed(*background(1))))
    for by_store in False, True:
        path = fleet.directory / f"case{by_store}.pcap"
        answer, what = site.ask("fetch", "-w", path, by_store=by_store)
        assert (answer.status, path.stat().st_mode & 0o777) == (0, 0o600), what
