"""A fleet answers as its recorders would, whatever the servers are and however they fail."""

import random
import signal
import threading
from collections import Counter

import pytest

import env
import fleet_judge
import fleet_recordings
import flowsearch
import frames
import pcapfile
import peers
import proxies
import wireshark


def on(*pairs):
    return pytest.mark.parametrize("database, bucket", pairs, indirect=True)


@pytest.fixture
def site(fleet, recordings, database, bucket):
    return fleet_judge.Site(fleet, recordings, database, bucket)


@on(("clickhouse", "minio"), ("shards", "seaweedfs"), ("current", "minio"))
def test_random_questions(site):
    site.ship()
    site.check_everything()
    site.check_at_random(20)


def test_statements_for_shards_on_the_current_engine(fleet, recordings, current, bucket):
    site = fleet_judge.Site(fleet, recordings, current.database("sharded"), bucket)
    site.ship()
    assert "Distributed" in site.database.query("SELECT engine FROM system.tables")
    site.check_everything()
    site.check_at_random(5)
    answer, what = site.ask("status", "--json")
    assert answer.status == 0 and "gamma" in answer.text, what


def test_addresses_that_are_easily_taken_for_others(site):
    site.ship()
    site.remove_local_files()
    for host, _ in fleet_recordings.ODD_ENDS:
        assert site.check_flows(f"host {host}") and site.check_fetch(f"host {host}")


def test_the_judge_notices_one_packet(site, rcap):
    site.ship()
    name, _, source = site.recordings[0]
    site.recordings = [fleet_recordings.record(rcap, name, fleet_recordings.RULES[name],
                                               pcapfile.read(source).records[1:]),
                       *site.recordings[1:]]
    for check in site.check_flows, site.check_fetch:
        with pytest.raises(AssertionError, match="where there should be"):
            check()


def test_live_recordings(fleet, rcap, veth, database, bucket):
    site = fleet_judge.Site(fleet, fleet_recordings.live(rcap, veth, fleet_judge.SEED), database,
                            bucket)
    site.ship()
    site.check_everything()
    site.check_at_random(12)


def test_packets_of_which_the_flow_records_say_little(fleet, database, bucket):
    rules = {
        "some flows": """output web flows rotate 1m
                         output all rotate 30s index
                         capture web: tcp port 443
                         capture all: any""",
        "no flows": """output heads rotate 1m snaplen 64 index compress zstd format pcapng
                       output udp rotate 45s
                       capture heads: any
                       capture udp: udp""",
        "stopped early": """output dns rotate 1m index
                            output conns flows rotate 1m
                            output rest rotate 1m cutoff 1kB index
                            capture dns stop: port 53
                            capture conns: any
                            capture rest: any""",
    }
    with fleet_recordings.three(fleet_judge.SEED, rules) as recordings:
        site = fleet_judge.Site(fleet, recordings, database, bucket)
        site.ship()
        site.check_at_random(20, of_flows=False)


def test_wireshark_and_tcpdump_agree(site, workdir):
    """They judge from what passed the recorders, with no rcap between."""
    site.ship()
    site.remove_local_files()
    expression, fetched = "host 192.0.2.130 or ip6 dst net 2001:db8:2::/48", workdir / "out.pcapng"
    selected = []
    for i, recording in enumerate(site.recordings):
        records = pcapfile.read(recording.source).records
        chosen = set(peers.tcpdump_select(expression, [record.data for record in records], workdir,
                                          ignore_tags=True))
        selected.append(pcapfile.write(workdir / f"{i}.pcap",
                                       [record for record in records if record.data in chosen]))
    wireshark.run("mergecap", "-I", "none", "-w", workdir / "merged.pcapng", *selected)

    answer, what = site.ask("fetch", "-w", fetched, expression)
    assert answer.status == 0, what
    found, merged = (wireshark.fields(path, "frame.time_epoch", "frame.md5_hash", interface,
                                      options=["-o", "frame.generate_md5_hash:TRUE"])
                     for path, interface in ((fetched, "frame.interface_name"),
                                             (workdir / "merged.pcapng", "frame.interface_id")))
    assert [row[:2] for row in found] == [row[:2] for row in merged] and len(found) > 300
    assert sorted(Counter(row[2] for row in found).values()) == sorted(
        Counter(row[2] for row in merged).values())

    answer, what = site.ask("flows", "--json", "--by", "port")
    for recording in site.recordings:
        assert sum(fleet_judge.size_of(row) for row in answer.rows
                   if row["recorder"] == recording.name) == int(wireshark.run(
                       "capinfos", "-TrdM", recording.source).split()[-1]), what


class Trap:
    """Calls a function a moment after the proxies have got so many requests."""

    def __init__(self, rng, requests, function, *watched):
        self.left, self.lock = requests, threading.Lock()
        self.timer = threading.Timer(rng.choice([0, 0.002, 0.02]) * rng.random(), function)
        for proxy in watched:
            proxy.choose = self.count

    def count(self, request):
        with self.lock:
            self.left -= 1
            if self.left == 0:
                self.timer.start()

    def has_sprung(self):
        with self.lock:
            if self.left > 0:
                return False
        self.timer.join()
        return True


def proxies_of(site, recorder, proxy_for):
    return {"database": proxy_for(site.database, site.shard_of(recorder)),
            "bucket": proxy_for(site.bucket)}


@on(("clickhouse", "minio"), ("shards", "minio"))
def test_shipper_killed_at_random(site, proxy_for):
    rng, kills = random.Random(fleet_judge.SEED), 0
    for recorder in range(len(site.copies)):
        through = proxies_of(site, recorder, proxy_for)
        # Each life may be longer than the last, so that one comes to the end.
        for life in range(100):
            shipper = None
            started = threading.Event()
            trap = Trap(rng, rng.randint(1 + life, 10 + 4 * life),
                        lambda: started.wait() and shipper.process.kill(), *through.values())
            shipper = site.spawn_shipper(recorder, "--once", **through)
            started.set()
            answer = shipper.wait(None)
            trap.has_sprung()
            if answer.status >= 0:
                break
            kills += 1
        assert answer.status == 0, answer.said
    assert kills >= 6
    site.check_everything()
    site.check_at_random(3)


@pytest.mark.parametrize("database, bucket, victim", [
    ("clickhouse", "minio", "database"), ("shards", "minio", "database"),
    ("clickhouse", "minio", "bucket"), ("clickhouse", "seaweedfs", "bucket"),
], indirect=["database", "bucket"])
def test_server_killed_at_random(site, victim, proxy_for):
    """The shippers run on, and must catch up by themselves."""
    rng = random.Random(fleet_judge.SEED)
    for recorder in range(len(site.copies)):
        through = proxies_of(site, recorder, proxy_for)
        server = through[victim].server
        # SeaweedFS takes no writes for 15 s after a start, so once is enough.
        trap = (server.package != "seaweedfs" or recorder == 0) and Trap(
            rng, rng.randint(2, 8), server.kill, through[victim])
        site.spawn_shipper(recorder, **through)
        if trap:
            env.wait_until(trap.has_sprung, f"the {victim} to be killed")
            server.start()
    site.wait_until_shipped()
    site.check_everything()
    site.check_at_random(3)


@pytest.mark.pipeline
def test_faulty_proxy(site, proxy_for):
    database, bucket = site.asked_database, site.asked_bucket = (
        proxy_for(site.database), proxy_for(site.bucket))
    database.fail_at_random(fleet_judge.SEED, 0.25)
    bucket.fail_at_random(fleet_judge.SEED, 0.25)
    for shipper in [site.spawn_shipper(recorder, "--once", database=database, bucket=bucket)
                    for recorder in range(len(site.copies))]:
        shipper.wait()
    site.check_everything()
    site.check_at_random(4)
    assert len(database.faults + bucket.faults) >= 5


@pytest.fixture
def large_site(fleet, rcap, database, bucket):
    """Its captures go up in parts, and come back by ranges."""
    bulk = frames.stream(16, 9000, flows=16)
    rng, numbers = random.Random(fleet_judge.SEED), iter(range(0, 1 << 32, 4))
    records = fleet_recordings.traffic(rng, numbers, 0, fleet_recordings.RARE_HOSTS) + (
        flowsearch.spread([frame[:50] + rng.randbytes(8950) for frame in bulk * 125], 240))
    return fleet_judge.Site(fleet, [
        fleet_recordings.record(rcap, name, f"output conns flows\noutput all index {options}\n"
                                "capture conns: any\ncapture all: any", records)
        for name, options in (("plain", ""), ("zstd", "compress zstd"))], database, bucket)


def test_large_captures_through_each_fault(large_site, proxy_for):
    site = large_site
    database, bucket = site.asked_database, site.asked_bucket = (
        proxy_for(site.database), proxy_for(site.bucket))
    for recorder in range(len(site.copies)):
        def kill_at_second_part(request):
            if "partNumber=2" in request.target:
                shipper.kill()

        bucket.choose = kill_at_second_part
        shipper = site.spawn_shipper(recorder, "--once", database=database, bucket=bucket)
        shipper.wait(-signal.SIGKILL)
        assert site.bucket.unfinished_uploads()
        bucket.fail_at_random(fleet_judge.SEED + recorder, 0.4)
        site.spawn_shipper(recorder, "--once", database=database, bucket=bucket).wait()
        assert site.bucket.unfinished_uploads() == []
    site.remove_local_files()

    database.faults.clear()
    bucket.faults.clear()
    for fault in proxies.FAULTS:
        for proxy in database, bucket:
            proxy.fail_each_once(fault)
        assert site.check_fetch("net 203.0.113.0/29", by_store=fault == "late_error")
        assert site.check_flows(*site.random_window(1), "--by", "host")
    assert set(database.faults) == set(proxies.FAULTS) - {"ignored_range"}
    assert set(bucket.faults) == set(proxies.FAULTS) - {"short_answer", "cut_request"}
