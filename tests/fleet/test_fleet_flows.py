"""`rcap fleet flows` gives the rows of `rcap flows` on each recorder, and says what it lacks."""

import csv
import re

import pytest

import env
import fleet_recordings
import frames
import pcapfile
import proxies
import tunnels
from flowsearch import MINUTE_NS, RULES, START_NS, at, flows, spread

pytestmark = pytest.mark.slow
ONLY_FLOWS = "output conns flows rotate 1m\ncapture conns: any"


class Site:
    """Ships recordings, and puts one question both to the fleet and to each of them."""

    def __init__(self, rcap, fleet, database, bucket):
        self.rcap, self.fleet, self.database, self.bucket = rcap, fleet, database, bucket
        self.recordings = []

    def record(self, name, rules, packets, seconds=180):
        made = fleet_recordings.record(self.rcap, name, rules, spread(packets, seconds))
        return made._replace(directory=made.directory.rename(f"{made.source}.recording"))

    def ship(self, recording, store=True, shard=0, status=0):
        self.fleet.run("ship", recording.directory, "--once", f"--name={recording.name}",
                       "--clickhouse", self.database.urls[shard],
                       *["--store", self.bucket.url] * store, using=[self.database, self.bucket],
                       status=status)
        self.recordings.append(recording)

    def add(self, *args, **options):
        self.ship(self.record(*args), **options)

    def ask(self, *args, form=("--json",), store=True, status=0):
        return self.fleet.run("flows", "--clickhouse", self.database.url, *form, *args,
                              using=[self.database, *[self.bucket] * store], status=status)

    def compare(self, *args, **options):
        answer = self.ask(*args, **options)
        assert {row["recorder"] for row in answer.rows} <= {it.name for it in self.recordings}
        for recording in self.recordings:
            assert [row for row in answer.rows if row["recorder"] == recording.name] == [
                {**row, "recorder": recording.name}
                for row in flows(self.rcap, "-r", recording.directory, *args).rows], args
        return answer


@pytest.fixture
def site(rcap, fleet, database, bucket):
    return Site(rcap, fleet, database, bucket)


def packets_of(answer):
    return sum(row["packets"] + row["reverse_packets"] for row in answer.rows)


def size(row):
    return row["bytes"] + row["reverse_bytes"]


@pytest.mark.parametrize("database", ["clickhouse", "current"], indirect=True)
def test_sums_and_records_give_the_local_rows(site, recordings):
    for recording in recordings:
        site.ship(recording)
    for by in "flow", "host", "pair", "port":
        for question in [], ["--from", at(50), "--to", at(200)], ["src net 192.0.2.0/24"]:
            assert site.compare("--by", by, *question).rows
    rows = site.ask().rows
    assert [row["first_ns"] for row in rows] == sorted(row["first_ns"] for row in rows)
    ids = sorted({row["community_id"] for row in rows} - {None})[:3]
    assert len(site.compare("--flow", ",".join(ids)).rows) >= 3


def test_the_top_is_that_of_all_recorders(site, recordings):
    for recording in recordings:
        site.ship(recording)
    for by in "flow", "host":
        rows = site.ask("--by", by).rows
        top = site.ask("--by", by, "--top", "7").rows
        assert [size(row) for row in top] == sorted(map(size, rows), reverse=True)[:7]
        assert all(row in rows for row in top)
        *table, total = site.ask("--by", by, "--top", "7", form=()).text.splitlines()
        assert len(table) == 8 and total.startswith(f"{len(rows)} {by}s, ")
        assert f" {packets_of(site.ask())} packets " in total


def test_a_name_stays_text_in_each_form(site):
    recording = site.record("", ONLY_FLOWS, frames.stream(3))
    names = ['=1+1,"é"', "@x", "-a b", "plain"]
    for name in names:
        site.ship(recording._replace(name=name), store=False)
    names.sort()
    assert [row["recorder"] for row in site.compare().rows] == names

    local = flows(site.rcap, "-r", recording.directory, form=["--csv"]).text.splitlines()
    heading, row = csv.reader(local)
    assert list(csv.reader(site.ask(form=["--csv"]).text.splitlines())) == [
        [*heading, "recorder"], *([*row, re.sub("^[=@-]", r"'\g<0>", name)] for name in names)]

    heading, row, _ = flows(site.rcap, "-r", recording.directory, form=()).text.splitlines()
    assert site.ask(form=()).text.splitlines()[:-1] == [
        f"RECORDER  {heading}", *(f"{name:8}  {row}" for name in names)]


def test_outputs_that_overlap_count_each_packet_once(site):
    packets = [frames.numbered(n, 100, dport=(53, 443, 22)[n % 3], outgoing=n % 2,
                               protocol=(frames.TCP, frames.UDP)[n % 5 < 2]) for n in range(300)]
    site.add("r", """output tcp flows rotate 1m
                     output dns flows rotate 90s
                     output web rotate 1m index
                     capture tcp: tcp
                     capture dns: port 53
                     capture web: port 443""", packets)
    expected = sum(n % 5 >= 2 or n % 3 < 2 for n in range(300))
    assert packets_of(site.compare()) == packets_of(site.compare("--by", "port")) == expected
    site.compare("--from", at(70), "src port 443")
    without_store = site.ask(store=False)
    assert "warning: r: its flow files may not have every packet" in without_store.said
    assert packets_of(without_store) < expected


def test_a_cut_record_is_divided_by_its_packets_or_else_counted_whole(site):
    site.add("r", RULES, frames.stream(180))
    divided = site.compare("--from", at(100))
    assert packets_of(divided) == 80 and "warning" not in divided.said
    whole = site.ask("--from", at(100), store=False)
    assert packets_of(whole) == 120 and "1 record is counted whole" in whole.said
    assert "the shipped captures are not read" in whole.said
    assert "warning" not in site.compare("--from", at(60), store=False).said

    gone, = [key for key in site.bucket.keys() if key.endswith("06.pcap")]
    site.bucket.delete(gone)
    lacking = site.ask("--from", at(100), status=1)
    assert gone in lacking.said and packets_of(lacking) == 120


def test_a_recorder_with_no_flows_answers_from_packets_or_is_named(site):
    site.add("flows", ONLY_FLOWS, frames.stream(30), store=False)
    site.add("packets", "output all rotate 1m index\ncapture all: any", frames.stream(50, flows=2))
    assert packets_of(site.compare()) == 80
    lacking = site.ask(store=False, status=1)
    assert "lacks traffic of recorder packets" in lacking.said and packets_of(lacking) == 30

    site.ship(site.recordings[-1]._replace(name="unstored"), store=False)
    lacking = site.ask(status=1)
    assert re.search("lacks traffic of recorder unstored.*no --store", lacking.said)
    assert packets_of(lacking) == 80
    assert not site.ask("--from", at(240)).rows


def test_decap_and_dedup_go_to_the_packets_unless_tunnels_were_stripped(site):
    packets = [tunnels.vxlan(frames.numbered(n // 2), 7) for n in range(20)]
    site.ship(site.record("r", RULES, packets, seconds=0))
    for args, count in ("", 20), ("--decap all", 20), ("--decap all --dedup 1ms", 10):
        assert packets_of(site.compare(*args.split())) == count
    site.add("flows", ONLY_FLOWS, packets)
    lacking = site.ask("--decap", "all", status=1)
    assert "lacks recorder flows: it has shipped no packets" in lacking.said


def test_lost_and_damaged_flow_files_are_named_if_the_window_meets_them(site):
    recording = site.record("r", ONLY_FLOWS, frames.stream(600, flows=5), seconds=300)
    files = sorted(recording.directory.glob("conns/*.jsonl"))
    for path in recording.directory.glob(f"conns/{files[1].name}*"):
        path.unlink()
    files[4].write_bytes(files[4].read_bytes()[:-10])
    site.ship(recording, store=False, status=None)
    lacking = site.ask(status=1)
    assert "lacks 1 file of recorder r" in lacking.said
    assert f"{files[4].name} was damaged" in lacking.said
    assert packets_of(lacking) == 4 * 120 - 24
    assert packets_of(site.ask("--from", at(180), "--to", at(240))) == 120


@pytest.mark.parametrize("database", ["shards"], indirect=True)
def test_a_dead_shard_is_named_and_the_other_answers(site):
    recording = site.record("", ONLY_FLOWS, frames.stream(30))
    for shard, name in enumerate(["near", "far"]):
        site.ship(recording._replace(name=name), store=False, shard=shard)
    assert len(site.compare("--by", "host").rows) == 4
    site.database.shards[1].kill()
    lacking = site.ask(status=1)
    assert "shard 2" in lacking.said and [row["recorder"] for row in lacking.rows] == ["near"]


def test_captures_that_wait_are_missed_only_where_flow_files_lack_packets(site):
    packets = frames.stream(30) + frames.stream(9, protocol=frames.TCP)
    for name, rules in ("whole", RULES), ("partial", RULES.replace("conns: any", "conns: tcp")):
        recording = site.record(name, rules, packets)
        site.fleet.run("ship", recording.directory, "--once", "--name", name, "--clickhouse",
                       site.database.url, "--store", "s3://no-such-bucket",
                       using=[site.database, site.bucket], status=1)
    lacking = site.ask(status=1)
    assert "lacks files of recorder partial" in lacking.said
    assert "recorder whole" not in lacking.said
    assert packets_of(lacking) == 39 + 9


def test_a_broad_search_of_many_records_goes_by_rounds(site):
    """The first recorder fills a round, so its rows are cut to the top before the next is read."""
    many = [frames.numbered(0, sport=port, src=f"10.0.0.{port % 50}") for port in range(30000)]
    records = [pcapfile.Record(START_NS + minute * MINUTE_NS + i, packet, len(packet))
               for minute in range(9) for i, packet in enumerate(many)]
    site.ship(fleet_recordings.record(site.rcap, "a", ONLY_FLOWS.replace("1m", "1h"), records),
              store=False)
    site.add("b", ONLY_FLOWS, frames.stream(100, 1000), store=False)
    top = site.ask("--top", "2", form=()).text.splitlines()
    assert [line.split()[0] for line in top] == ["RECORDER", "b", "a", "30001"]
    assert " 270100 packets " in top[-1]
    site.compare("--by", "host")


def test_counts_from_packets_that_were_cut_off_get_a_warning(site):
    packets, warning = frames.stream(100, 1000), "has only the first 20.0 kB of each flow"
    site.add("whole", RULES.replace("rotate 20s", "cutoff 20kB"), packets)
    assert warning not in site.compare().said
    site.add("cut", "output all cutoff 20kB\ncapture all: any", packets)
    answer = site.compare()
    assert packets_of(answer) == 100 + 20
    assert re.findall(rf"warning: (\w+): all-\S+ {warning}", answer.said) == ["cut"]
    assert warning not in site.ask("--from", at(240)).said


def test_a_time_is_whole_once_it_is_shipped_though_later_files_wait(site, proxy_for):
    recording = site.record("r", "output all rotate 1m\ncapture all: any", frames.stream(180))
    names = sorted(path.name for path in recording.directory.glob("all/*.pcap"))
    store = proxy_for(site.bucket)
    store.refuse = lambda request: proxies.Answer(400, [], b"")
    store.choose = lambda request: request.method == "PUT" and any(
        name in request.target for name in names) and "refuse"
    site.fleet.spawn("ship", recording.directory, "--name=r", "--clickhouse", site.database.url,
                     "--store", store.url, using=[site.database, store])
    env.wait_until(lambda: "fail to ship" in site.ask("--to", at(120), status=None).said,
                   "a report")
    names = names[2:]

    def is_whole():
        answer = site.ask("--to", at(120), status=None)
        return not answer.status and packets_of(answer) == 120

    env.wait_until(is_whole, "a report before the periodic one", timeout_s=20)
    assert "not shipped yet" in site.ask(status=1).said


def test_a_time_is_whole_that_was_shipped_before_the_shipper_gave_up(site, proxy_for):
    recording = site.record("r", "output all rotate 1m\ncapture all: any", frames.stream(180))
    last, store = max(recording.directory.glob("all/*.pcap")), proxy_for(site.bucket)
    store.deny = lambda request: proxies.Answer(403, [], b"")
    store.choose = lambda request: last.name in request.target and "deny"
    site.fleet.run("ship", recording.directory, "--once", "--clickhouse", site.database.url,
                   "--store", store.url, using=[site.database, store], status=1)
    assert packets_of(site.ask("--to", at(120))) == 120
    assert "not shipped yet" in site.ask(status=1).said
