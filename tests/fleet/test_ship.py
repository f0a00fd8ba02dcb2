"""The shipper, judged by what the servers hold afterwards. The searches are tested elsewhere."""

import gzip
import json
import os
import shutil
import signal
import socket
import subprocess
from urllib.parse import unquote

import pytest

import archives
import daemons
import env
import fleet_recordings
import flowfiles
import frames
import pcapfile
import status

WHOLE, DAMAGED, LOST, PRUNED = 1, 2, 4, 8
RULES = """output conns flows rotate 1m
           output all rotate 1m index
           capture conns: any
           capture all: any"""
MINUTES = 5


def record(rcap, rules=RULES, first_number=0, start_ns=pcapfile.EPOCH_NS):
    """Ten packets in each minute."""
    start_ns -= start_ns % (60 * 10**9)
    packets = [frames.numbered(first_number + i, sport=1000 + first_number + i)
               for i in range(10 * MINUTES)]
    records = [pcapfile.Record(start_ns + 6 * 10**9 * i, packet, len(packet))
               for i, packet in enumerate(packets)]
    return fleet_recordings.record(rcap, "r", rules, records).directory


def captures(directory):
    return archives.Archive(directory / "all").finished()


def flow_files(directory):
    return flowfiles.finished(archives.Archive(directory / "conns"))


def with_companions(paths):
    return [found for path in paths for found in sorted(path.parent.glob(path.name + "*"))]


def remove(paths):
    for path in with_companions(paths):
        path.unlink()


class Shipping:
    def __init__(self, fleet, database, bucket):
        self.fleet, self.database, self.bucket = fleet, database, bucket
        self.metrics_path = fleet.directory / "ship.prom"

    def spawn(self, *args, database=None, bucket=None, name="r", store=True, **options):
        database, bucket = database or self.database, bucket or self.bucket
        return self.fleet.spawn(
            "ship", *args, "--clickhouse", database.url, *(["--store", bucket.url] * store),
            "--name", name, *(["--metrics", self.metrics_path] * (name == "r")),
            using=[database, bucket], **options)

    def once(self, *args, status=0, **options):
        return self.spawn(*args, "--once", **options).wait(status).said

    def rows(self, columns, where):
        text = self.database.query(
            f"SELECT {columns} FROM files FINAL WHERE {where} ORDER BY name FORMAT JSONCompact")
        return json.loads(text)["data"]

    def names(self, has_flows, states=WHOLE):
        return [name for name, in self.rows(
            "name", f"has_flows = {int(has_flows)} AND bitAnd(state, {states}) != 0")]

    def flow_packets(self):
        return int(self.database.query("SELECT sum(packets + reverse_packets) FROM flows") or 0)

    def lost_files(self):
        return sum(int(count) for count, in self.rows("lost_files", f"state = {LOST}"))

    def stored(self):
        return sorted(key.rsplit("/", 1)[1] for key in self.bucket.keys())

    def metric(self, name, **labels):
        """The sum of its series, or None before there is a file."""
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        if not self.metrics_path.exists():
            return None
        return sum(float(line.rsplit(" ", 1)[1]) for line in self.metrics_path.read_text().split(
            "\n") if line.startswith(f"rcap_ship_{name}{{") and all(it in line for it in wanted))

    def wait_for(self, name, value, **labels):
        env.wait_until(lambda: self.metric(name, **labels) == value, f"{name} {labels} = {value}")

    def assert_holds(self, directory):
        assert self.names(has_flows=True) == [path.name for path in flow_files(directory)]
        assert self.names(has_flows=False) == [path.name for path in captures(directory)]
        assert self.flow_packets() == sum(archives.sidecar(path)["packets"]
                                          for path in flow_files(directory))
        assert sorted((key.rsplit("/", 1)[1], self.bucket.get(key)) for key in
                      self.bucket.keys()) == sorted(
            (path.name, path.read_bytes()) for path in with_companions(captures(directory)))
        assert not self.lost_files()


@pytest.fixture
def ship(fleet, database, bucket):
    return Shipping(fleet, database, bucket)


def writes(proxy):
    return [request for request in proxy.requests if request.method in ("PUT", "DELETE") or any(
        table in unquote(request.target) for table in (".files", ".flow_ends"))]


def break_down(proxy):
    proxy.choose = lambda request: "busy"


def mend(proxy):
    proxy.choose = lambda request: None


def test_a_read_only_recording_is_shipped_once(ship, rcap, proxy_for):
    directory = record(rcap)
    (directory / "notes.txt").write_text("not a capture\n")
    read_only = ["unshare", "--mount", "sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"',
                 directory]
    said = ship.once(directory, prefix=read_only)
    assert f"shipped 50 flow records in {MINUTES} files, and {MINUTES} captures" in said
    ship.assert_holds(directory)
    samples = status.judged(ship.metrics_path.read_text())
    assert samples['rcap_ship_records_total{recorder="r"}'] == 50
    assert all(series.split("{")[0] in (env.ROOT / "docs/rcap-fleet.8").read_text()
               for series in samples)
    database, bucket = proxy_for(ship.database), proxy_for(ship.bucket)
    ship.once(directory, database=database, bucket=bucket)
    assert writes(database) + writes(bucket) == []


def test_a_file_that_is_moved_or_compressed_is_still_the_same(ship, rcap, workdir, proxy_for):
    directory = record(rcap)
    ship.once(directory)
    keys = ship.bucket.keys()
    moved = shutil.copytree(directory, workdir / "moved", copy_function=shutil.copy)
    for path in captures(moved)[0], flow_files(moved)[0]:
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    archives.sidecar_path(captures(moved)[0]).unlink()
    archives.sidecar_path(flow_files(moved)[0]).unlink()
    assert "shipped 0 flow records in 0 files, and 0 captures" in ship.once(moved)
    assert ship.bucket.keys() == keys
    ship.assert_holds(directory)


def test_a_name_that_comes_again_is_another_file(ship, rcap):
    directory, other = record(rcap), record(rcap, first_number=100)
    assert archives.sidecar(captures(directory)[0]) == archives.sidecar(captures(other)[0])
    run = ship.spawn(directory)
    ship.wait_for("files_total", 2 * MINUTES)
    for output in "all", "conns":
        shutil.rmtree(directory / output)
        (other / output).rename(directory / output)
    ship.wait_for("files_total", 4 * MINUTES)
    run.process.send_signal(signal.SIGTERM)
    run.wait()
    assert (ship.flow_packets(), len(ship.stored())) == (100, 2 * 3 * MINUTES)


def test_an_index_and_a_store_may_come_later(ship, rcap):
    directory = record(rcap, RULES.replace(" index", ""))
    assert "whose packets need --store" in ship.once(directory, store=False)
    assert ship.rows("url", "has_flows = 0") == [[""]] * MINUTES
    ship.spawn(directory)
    env.wait_until(lambda: len(ship.stored()) == 2 * MINUTES, "captures and sidecars")
    ship.wait_for("files_total", MINUTES)
    subprocess.run([env.built("rcap"), "index", directory], check=True, capture_output=True)
    env.wait_until(lambda: len(ship.rows("name", "index_bytes != 0")) == MINUTES, "the indexes")
    ship.assert_holds(directory)


def test_a_live_recording_is_followed(ship, rcap, veth, workdir):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(workdir / "notify"))
        manager.settimeout(env.PATIENCE_S)
        run = ship.spawn(workdir / "run0", NOTIFY_SOCKET=str(workdir / "notify"),
                         WATCHDOG_USEC="2000000")
        assert manager.recv(999) == b"READY=1"
        env.wait_until(lambda: manager.recv(999) == b"WATCHDOG=1", "the watchdog")
    recorder = daemons.Daemon(rcap, veth, RULES.replace(" rotate 1m", ""))
    for turn in range(1, 3):
        veth.send(frames.stream(10))
        recorder.wait_until_settled("all", 10 * turn)
        recorder.ask("rotate")
        ship.wait_for("files_total", turn, kind="captures")
        recorder.ask("rotate")  # of a file that stayed empty, which is no loss
    recorder.stop()
    assert [int(archives.NAME.fullmatch(path.name)["sequence"])
            for path in captures(recorder.directory)] == [1, 2]
    ship.wait_for("files_total", len(flow_files(recorder.directory)), kind="flows")
    last = archives.sidecar_path(captures(recorder.directory)[-1])
    last.write_text(json.dumps({**json.loads(last.read_text()), "lost": 7}))
    os.utime(last.parent)  # as the recorder's last, empty file would
    env.wait_until(lambda: ship.rows("name", "lost = 7"), "the amended sidecar")
    run.process.send_signal(signal.SIGTERM)
    assert "does not exist; waiting for it" in run.wait().said
    ship.assert_holds(recorder.directory)
    assert ship.database.query("SELECT interval_ns FROM recorders FINAL").strip() == "0"


@pytest.mark.parametrize("gone", [[1, 2], [3], [1, 2, 3, 4]], ids=["oldest", "middle", "all"])
def test_files_removed_while_it_was_down_are_counted_once(ship, rcap, workdir, gone):
    whole, directory = record(rcap), workdir / "recording"

    def put_in_place(numbers):
        shutil.rmtree(directory, ignore_errors=True)
        for files in captures(whole), flow_files(whole):
            (directory / files[0].parent.name).mkdir(parents=True)
            (directory / f".{files[0].parent.name}.last-v1-1-{max([*numbers, *gone]) + 1}").touch()
            for path in with_companions([files[number] for number in numbers]):
                shutil.copy2(path, directory / path.parent.name)

    put_in_place([0])
    ship.once(directory)
    put_in_place([number for number in range(1, MINUTES) if number not in gone])
    said = ship.once(directory)
    assert f"{len(gone)} file{'s' * (len(gone) > 1)} of {directory}/all w" in said
    assert ship.metric("lost_files_total") == ship.lost_files() == 2 * len(gone)
    for first_ns, last_ns in ship.rows("first_ns, last_ns", f"state = {LOST}"):
        assert int(first_ns) <= archives.sidecar(captures(whole)[gone[0]])["first_ns"]
        assert int(last_ns) >= archives.sidecar(captures(whole)[gone[-1]])["last_ns"]
    assert "removed" not in ship.once(directory)
    assert ship.lost_files() == 2 * len(gone)


def test_a_file_that_was_overtaken_and_then_removed_is_counted(ship, rcap):
    directory = record(rcap)
    late = captures(directory)[2]
    late = late.rename(f"{late}.part")  # as if it awaited recovery
    ship.once(directory)
    assert not ship.lost_files()
    late.unlink()
    ship.once(directory)
    assert ship.lost_files() == 1


def test_an_open_file_that_a_crash_left_empty_is_no_loss(ship, rcap, veth):
    def crash_after(packets):
        recorder = archives.Recorder(rcap, veth, "output all\ncapture all: any")
        archive = recorder["all"]
        env.wait_until(lambda: len(archive.parts()) == 1, "recovery")
        veth.send(frames.stream(packets))
        env.wait_until(lambda: not packets or archive.parts()[0].stat().st_size > 24,
                       "the packets")
        recorder.kill()
        return recorder.directory

    for packets in 1, 0, 1, 0, 0:
        directory = crash_after(packets)
        assert "removed" not in ship.once(directory)
        remove(captures(directory))
    assert len(ship.names(has_flows=False)) == 2 and not ship.lost_files()


def test_what_went_before_the_first_shipment_is_no_loss(ship, rcap):
    directory = record(rcap)
    remove(captures(directory)[:2] + flow_files(directory)[:2])
    ship.once(directory)
    ship.assert_holds(directory)


@pytest.mark.slow
def test_captures_are_saved_while_clickhouse_is_down(ship, rcap, proxy_for):
    directory, database = record(rcap), proxy_for(ship.database)
    names = [path.name for path in captures(directory)]
    break_down(database)
    run = ship.spawn(directory, database=database)
    env.wait_until(lambda: len(ship.stored()) == 3 * MINUTES, "the captures")
    ship.wait_for("server_up", 0, server="clickhouse")
    assert ship.metric("backlog_files") == 2 * MINUTES and ship.metric("lag_seconds") > 0
    remove(captures(directory)[:2] + flow_files(directory)[:2])
    mend(database)
    ship.wait_for("backlog_files", 0)
    assert ship.names(has_flows=False) == names
    assert ship.rows("packets", "has_flows = 0 AND index_bytes != 0") == [["10"]] * MINUTES
    assert (ship.lost_files(), ship.metric("lost_files_total", kind="flows")) == (2, 2)
    assert run.said.count("HTTP status 503") == 1 and "ClickHouse answers again" in run.said


@pytest.mark.slow
def test_flows_go_on_while_the_store_is_down(ship, rcap, proxy_for):
    directory, bucket = record(rcap), proxy_for(ship.bucket)
    break_down(bucket)
    ship.spawn(directory, bucket=bucket)
    ship.wait_for("server_up", 0, server="store")
    ship.wait_for("backlog_files", 0, kind="flows")
    assert (ship.flow_packets(), ship.names(has_flows=False)) == (50, [])
    assert ship.metric("backlog_bytes") == sum(path.stat().st_size for path in captures(directory))
    mend(bucket)
    ship.wait_for("backlog_files", 0)
    ship.assert_holds(directory)


def test_lost_tables_are_filled_from_the_disk_and_the_store(ship, rcap):
    directory = record(rcap)
    ship.once(directory)
    before = ship.rows("name, url, bytes, index_bytes, modified_ns, packets", "has_flows = 0")
    ship.database.query(f"DROP DATABASE {ship.database.name}")
    remove(captures(directory)[:3])
    ship.once(directory)
    assert ship.rows("name, url, bytes, index_bytes, modified_ns, packets",
                     "has_flows = 0") == before
    assert (ship.flow_packets(), ship.lost_files()) == (50, 0)


def test_bad_files_hold_up_no_others_and_may_be_restored(ship, rcap):
    directory = record(rcap)
    flows, capture, denied = flow_files(directory)[1], *captures(directory)[1:3]
    saved = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in (flows, capture)}
    flows.write_bytes(saved[flows][0].replace(b"first_ns", b"\0" * 8, 1))
    os.truncate(capture, 100)
    denied.chmod(0)
    said = ship.once(directory, status=1, prefix=[
        "setpriv", "--bounding-set=-dac_override,-dac_read_search",
        f"--groups={denied.stat().st_gid}"])
    assert all(path.name in said for path in (flows, capture, denied))
    assert ship.names(True, DAMAGED) + ship.names(False, DAMAGED) == [flows.name, capture.name]
    assert (ship.flow_packets(), len(ship.names(has_flows=False))) == (49, MINUTES - 2)
    assert (ship.metric("failing_files"), ship.metric("damaged_files_total")) == (1, 2)
    assert "damaged" not in ship.once(directory)
    for path, (content, modified_ns) in saved.items():
        path.write_bytes(content)
        os.utime(path, ns=(modified_ns, modified_ns))
    ship.once(directory)
    ship.assert_holds(directory)


def test_only_a_stated_keep_prunes_and_only_its_own(ship, rcap):
    old = record(rcap)
    new = record(rcap, start_ns=int(old.stat().st_mtime - 3600) * 10**9)
    ship.once(old, name="other")
    ship.bucket.put("v1/r/notes.txt", b"somebody's")
    theirs = ship.bucket.keys()
    ship.once(old, new)
    assert ship.flow_packets() == 150
    assert f"{2 * MINUTES} files pruned" in ship.once(old, new, "--keep", "2d")
    said = ship.once(old, new, "--keep", "2d")
    assert "in 0 files, and 0 captures" in said and "older than --keep" in said
    assert (ship.flow_packets(), ship.lost_files()) == (100, 0)
    assert int(ship.database.query("SELECT count() FROM flow_ends")) == 2 * 100
    assert ship.stored() == sorted([key.rsplit("/", 1)[1] for key in theirs] +
                                   [path.name for path in with_companions(captures(new))])


def test_a_capture_is_kept_while_its_last_packet_is(ship, workdir):
    (directory := workdir / "series").mkdir()
    now_s, frame = int(directory.stat().st_mtime), frames.numbered(0)
    pcapfile.write(directory / "long.pcap", [
        pcapfile.Record((now_s - days * 86400) * 10**9, frame, len(frame)) for days in (3, 1)])
    ship.once(directory)
    ship.once(directory, "--keep", "2d")
    assert list(map(ship.bucket.get, ship.bucket.keys())) == [
        (directory / "long.pcap").read_bytes()]


def test_two_shippers_of_one_name_count_nothing_twice(ship, rcap):
    directory = record(rcap)
    for run in [ship.spawn(directory, "--once", name="twin") for _ in range(2)]:
        run.wait()
    ship.assert_holds(directory)
    run = ship.spawn(directory, name="twin")
    env.wait_until(lambda: int(ship.database.query("SELECT interval_ns FROM recorders FINAL")),
                   "its report")
    ship.once(directory, name="twin")
    run.process.send_signal(signal.SIGTERM)
    assert "another shipper" in run.wait().said


def test_captures_of_plain_names_are_shipped_and_may_grow(ship, workdir):
    directory, packets = workdir / "series", frames.stream(30)
    for day, part in ("mon", packets[:10]), ("tue %41+é", packets[10:20]):
        (directory / day).mkdir(parents=True)
        pcapfile.write(directory / day / "12 %+é.pcap", part)
    (directory / "latest.pcap").symlink_to(directory / "mon/12 %+é.pcap")
    (directory / "mon/up").symlink_to(workdir)
    assert "2 captures" in ship.once(directory)
    pcapfile.write(directory / "tue %41+é/12 %+é.pcap", packets[10:])
    assert "1 capture " in ship.once(directory)
    assert sorted(map(ship.bucket.get, ship.bucket.keys())) == sorted(
        path.read_bytes() for path in directory.glob("*/*.pcap"))
    assert sorted(url.split("/", 3)[3] for url, in ship.rows("url", f"state = {WHOLE}")) == sorted(
        ship.bucket.keys())


def test_a_wrong_password_ends_it_and_a_missing_bucket_is_named(ship, rcap):
    directory = record(rcap)
    assert "not-this" not in ship.spawn(directory, CLICKHOUSE_PASSWORD="not-this").wait(1).said
    said = ship.fleet.run("ship", directory, "--once", "--clickhouse", ship.database.url, "--store",
                          "s3://nowhere", using=[ship.database, ship.bucket], status=1).said
    assert "nowhere" in said and f"{MINUTES} files still to be shipped" in said
    assert ship.flow_packets() == 50


def test_a_recording_of_uploads_gets_the_rule_that_ends_it(rcap, ship):
    def said_of(name, port):
        frame = frames.numbered(0, 60000, protocol=frames.TCP, dst="127.0.0.1", dport=port)
        records = [pcapfile.Record(pcapfile.EPOCH_NS + i, frame, len(frame)) for i in range(40)]
        recording = fleet_recordings.record(rcap, name, "output all\ncapture all: any", records)
        return ship.once(recording.directory, name=name)

    port = ship.bucket.server.port
    assert "warning" not in said_of("other", port + 1)
    assert f"`ignore: host 127.0.0.1 and tcp port {port}`" in said_of("own", port)
