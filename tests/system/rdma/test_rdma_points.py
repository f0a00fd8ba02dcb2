"""rcap rdma on captures of the same traffic from several points, each with its own clock."""

import collections
import json
import random
import struct
import subprocess

import pytest

import env
import pcapfile
import rdma_fabrics as fabrics
from fabric.points import HOP, TURN, Path, capture, pcap
from rdma_fabrics import A, B, C, SECOND, START, US

REAL_CAPTURES = sorted((env.ROOT / "tests/system/rdma/captures").glob("*.pcap"))
LEADS = [0, 3 * US, -7 * US, 1500 * US, -2 * SECOND, 37 * SECOND]


@pytest.fixture
def rdma(host, workdir):
    def run(files, *args, read=None, **layout):
        for name, records in files.items():
            (workdir / name).parent.mkdir(parents=True, exist_ok=True)
            (workdir / name).write_bytes(pcap(records, **layout))
        inputs = [word for name in read or files for word in ("-r", name)]
        text = host.run("env", "-C", workdir, env.built("rcap"), "rdma", *inputs, *args)
        return json.loads(text) if "--json" in args else text

    return run


def captures(paths, leads):
    return {point: capture(paths, point, lead) for point, lead in leads.items()}


def losses(report):
    return {(row["source"], row["destination"], row["from"], row["to"]): row["lost"]
            for row in report["segments"] if row["lost"]}


def total(paths, key):
    return sum(getattr(path, key) for path in paths)


def true_losses(paths):
    return dict(sum((path.lost for path in paths), collections.Counter()))


def assert_counted_once(report, paths):
    totals = report["totals"]
    assert (totals["packets"], totals["naks"], totals["retransmits"]) == (
        total(paths, "sent"), total(paths, "naks"), total(paths, "resent"))
    assert (totals["connections"], totals["unanswered"]) == (len(paths), 0)
    assert (totals["psn_gaps"], totals["capture_gaps"], totals["reordered"]) == (0, 0, 0)


def test_the_report_says_between_which_points(rdma):
    path = Path(["a.pcap", "b.pcap"]).run(5).write(drops=[{1: 0, 2: 0}]).run(5)
    files = captures([path], {"a.pcap": 0, "b.pcap": -2 * SECOND})
    sentence = f"2 packets from {A} to {B} were lost between a.pcap and b.pcap, out of 71."
    assert sentence in rdma(files).splitlines()[0]
    assert "Its clock is 2 s behind that of a.pcap." in rdma(files)
    assert sentence in rdma(files, "--html", "-")
    report = rdma(files, "--json")
    finding = report["findings"][0]
    assert (finding["kind"], finding["host"], finding["peer"]) == ("lost_between", A, B)
    assert [(point["name"], point["packets"], point["shared"], point["missed"])
            for point in report["points"]] == [("a.pcap", 83, 81, 0), ("b.pcap", 81, 81, 0)]
    assert report["totals"]["duplicates"] == 81


@pytest.mark.parametrize("routed", [True, False], ids=["routed", "switched"])
@pytest.mark.parametrize("lead", LEADS)
def test_neither_clocks_nor_the_order_of_files_matter(rdma, lead, routed):
    path = Path(["a.pcap", "b.pcap"], routed=routed, seed=lead).run(60, loss=0.3)
    files = captures([path], {"a.pcap": 0, "b.pcap": lead})
    for read, sign in (["a.pcap", "b.pcap"], 1), (["b.pcap", "a.pcap"], -1):
        report = rdma(files, "--json", read=read)
        assert losses(report) == true_losses([path])
        assert_counted_once(report, [path])
        assert abs(report["points"][1]["clock_lead_ns"] - sign * lead) < US


@pytest.mark.parametrize("lead", LEADS)
def test_ack_delays_are_the_requesters(rdma, lead):
    files = captures([Path(["a", "b"], routed=False).run(20)], {"b": lead, "a": 0})
    report, alone = rdma(files, "--json"), rdma(files, "--json", read=["a"])
    assert report["connections"][0]["ack_delay"] == alone["connections"][0]["ack_delay"]
    assert report["connections"][0]["ack_delay"]["mean_ns"] >= 2 * HOP + TURN
    assert (report["findings"], report["segments"]) == ([], [])


@pytest.mark.parametrize("seed", range(8))
def test_losses_are_placed_along_a_path_of_several_points(rdma, seed):
    dice, names = random.Random(seed), ["host-a", "leaf", "spine", "host-b"]
    hosts = [(A, B), (B, A), ("2001:db8::2", "2001:db8::1")][seed % 3]
    paths = [Path(names, fabrics.Qp(n, hosts, psn=0xFFFF80 + 4000 * n), seed % 2, seed + n, 333 * n)
             .run(50, loss=0.2) for n in range(3)]
    leads = {name: dice.randrange(-3 * SECOND, 3 * SECOND) for name in dice.sample(names, 4)}
    report = rdma(captures(paths, leads), "--json", nano=seed < 4)
    assert losses(report) == true_losses(paths)
    assert_counted_once(report, paths)


def test_a_ring_of_64_hosts(rdma):
    dice = random.Random(1)
    paths = [Path([f"ring/node{n}.pcap", f"ring/node{(n + 1) % 64}.pcap"],
                  fabrics.Qp(0, (f"10.0.0.{n}", f"10.0.0.{(n + 1) % 64}")), n % 2, n)
             .run(12, loss=0.4 * (n in (17, 63))) for n in range(64)]
    leads = {f"ring/node{n}.pcap": dice.randrange(-SECOND, SECOND) for n in range(64)}
    report = rdma(captures(paths, leads), "--json", read=["ring"])
    assert losses(report) == true_losses(paths) and len(losses(report)) == 2
    assert_counted_once(report, paths)
    assert {finding["host"] for finding in report["findings"]} <= {"10.0.0.17", "10.0.0.63"}
    for point in report["points"]:
        lead = leads[point["name"]] - leads[point["clock_reference"]]
        assert abs(point["clock_lead_ns"] - lead) < 5 * US
    assert "48 more capture points" in rdma({}, read=["ring"])


@pytest.mark.parametrize("routed", [True, False], ids=["routed", "switched"])
@pytest.mark.parametrize("late", ["a", "b"])
@pytest.mark.parametrize("short", ["a", "b"])
def test_captures_that_start_and_end_apart(rdma, short, late, routed):
    path = Path(["a", "b"], routed=routed).run(20).write(drops=[{3: 0}]).run(20)
    files = captures([path], {"a": 0, "b": SECOND})
    files[late] = files[late][45:]
    files[short] = files[short][:-45]
    report = rdma(files, "--json")
    assert losses(report) == {(A, B, "a", "b"): 1}
    assert [point["missed"] for point in report["points"]] == [0, 0]
    assert report["segments"][0]["unconfirmed"] == 0
    assert_counted_once(report, [path])


@pytest.mark.parametrize("careless", ["a", "m", "b"])
@pytest.mark.parametrize("seed", range(3))
def test_what_a_capture_missed_is_not_the_fabrics(rdma, careless, seed):
    dice = random.Random(seed)
    path = Path(["a", "m", "b"], routed=seed, seed=seed).run(40)
    cut = len(path.seen[careless])
    path.write(drops=[{2: 1}]).run(5)
    files = captures([path], {"a": 0, "m": -SECOND, "b": 50 * US})
    missed = {*dice.sample(range(10, cut), 12), *range(100, 130)}
    data = sum(len(files[careless][number][1]) > 1000 for number in missed)
    files[careless] = [item for number, item in enumerate(files[careless]) if number not in missed]
    report = rdma(files, "--json")
    assert losses(report) == {(A, B, "m", "b"): 1}
    for point in report["points"]:
        assert (data <= point["missed"] <= len(missed) if point["name"] == careless
                else point["missed"] == 0)
    totals = report["totals"]
    assert (totals["psn_gaps"], totals["capture_gaps"], totals["reordered"]) == (0, 0, 0)
    assert (totals["naks"], totals["retransmits"]) == (1, path.resent)


def test_a_miss_among_packets_that_were_resent_is_not_called_a_loss(rdma):
    path = Path(["a", "b"]).run(5).write(drops=[{1: 0}]).run(5)
    files = captures([path], {"a": 0, "b": 0})
    del files["b"][5 * 7 + 3], files["b"][8]
    report = rdma(files, "--json")
    assert [(row["lost"], row["unconfirmed"]) for row in report["segments"]] == [(1, 1)]
    assert "may have been either lost or missed by b." in rdma(files)


@pytest.mark.parametrize("fault", [dict(drops=[{5: 0}]), dict(drops=[{2: 0}, {2: 0}, {2: 0}]),
                                   dict(drops=[dict.fromkeys(range(6), 0)]), dict(drop_ack=0)],
                         ids=["last packet", "three times", "whole message", "ACK"])
def test_other_ways_to_lose_a_packet(rdma, fault):
    path = Path(["a", "b"]).run(5).write(**fault).run(5)
    report = rdma(captures([path], {"a": 0, "b": SECOND}), "--json")
    assert losses(report) == true_losses([path])
    assert report["totals"]["retransmits"] == path.resent


@pytest.mark.parametrize("lead", [0, -SECOND])
def test_packets_that_overtake_each_other_are_not_lost(rdma, lead):
    path, dice = Path(["a", "b"]).run(2), random.Random(lead)
    for _ in range(30):
        for frame in path.qp.write(16):
            path.now += US
            path.seen["a"].append((path.now, frame))
            path.seen["b"].append((path.now + HOP + dice.randrange(8 * US), fabrics.routed(frame)))
        path.sent += 16
        path.now = path.travel(path.qp.ack(), path.now + 15 * US, back=True)
    report = rdma(captures([path.write(drops=[{1: 0}]).run(2)], {"a": 0, "b": lead}), "--json")
    assert [(row["lost"], row["unconfirmed"]) for row in report["segments"]] == [(1, 0)]
    assert_counted_once(report, [path])


def test_a_job_that_starts_again_does_not_resend_what_a_capture_missed(rdma):
    paths = [Path(["a", "b"], start=start).run(20) for start in (0, 20 * SECOND)]
    files = captures(paths, {"a": 0, "b": SECOND})
    del files["b"][30]
    report = rdma(files, "--json")
    assert (report["segments"], report["points"][1]["missed"]) == ([], 1)
    assert_counted_once(report, paths)


@pytest.mark.parametrize("missed", [slice(20, 25), slice(73, 74)], ids=["alone", "among resent"])
def test_a_stated_loss_is_neither_the_fabrics_nor_excuses_it(rdma, workdir, missed):
    path = Path(["a", "b"]).run(10).write(drops=[{1: 0}]).run(10)
    files = captures([path], {"a": 0, "b": 0})
    lost = len(files["b"][missed])
    del files["b"][missed]
    sidecar = dict(version=1, packets=len(files["b"]), bytes=len(pcap(files["b"])), lost=lost,
                   first_ns=files["b"][0][0], last_ns=files["b"][-1][0], recovered=False)
    (workdir / "b.json").write_text(json.dumps(sidecar))
    report = rdma(files, "--json")
    assert (losses(report), report["totals"]["capture_lost"]) == ({(A, B, "a", "b"): 1}, lost)
    assert_counted_once(report, [path])


def test_points_that_each_see_one_direction(rdma):
    path = Path(["a", "b"], routed=False).run(40, loss=0.3)
    files = {name: [item for item in records if len(item[1]) > 1000]
             for name, records in captures([path], {"b": -SECOND, "a": 0}).items()}
    assert losses(rdma(files, "--json")) == true_losses([path])


@pytest.mark.parametrize("original", REAL_CAPTURES, ids=lambda path: path.name)
def test_a_real_capture_seen_twice_gives_the_same_connections(rdma, original):
    records = [(record.time_ns, record.data) for record in pcapfile.read(original).records]
    files = {"a": records, "b": [(now + 2 * SECOND, frame) for now, frame in records]}
    both, one = rdma(files, "--json", snap=65535), rdma({}, "--json", read=["a"])
    assert both["connections"] == one["connections"] != []
    assert both["segments"] == []


def test_a_needless_resend_that_is_lost_is_not_blamed_on_a_capture(rdma):
    path = Path(["a", "b"]).run(5)
    path.travel(path.seen["a"][-4][1], path.now + 100 * US, drop=0)
    path.now += 200 * US
    report = rdma(captures([path.run(5)], {"a": 0, "b": SECOND}), "--json")
    assert [(row["lost"], row["unconfirmed"]) for row in report["segments"]] == [(0, 1)]
    assert [point["missed"] for point in report["points"]] == [0, 0]


@pytest.mark.parametrize("apart, frames", [(0, 6), (30 * US, 12)], ids=["one link", "two links"])
def test_a_pause_frame_counts_once_for_each_link(rdma, apart, frames):
    path = Path(["a", "b"]).run(40)
    for number in range(6):
        for point, late in ("a", 0), ("b", apart):
            path.seen[point].append((START + 100 * US * number + late, fabrics.pause(0xFFFF)))
    assert rdma(captures([path], {"a": 0, "b": SECOND}), "--json")["totals"]["pfc_frames"] == frames


def test_a_path_that_goes_dead(rdma):
    path, other = Path(["a", "b"]).run(5), Path(["b", "c"], fabrics.Qp(1, (B, C)))
    frames = path.qp.write()
    for attempt in range(3):
        for number, frame in enumerate(frames):
            path.travel(frame, path.now + attempt * fabrics.TIMEOUT + number * US, drop=0)
    report = rdma(captures([path, other.run(12, pause=SECOND)], {"a": 0, "b": SECOND}), "--json")
    assert losses(report) == {(A, B, "a", "b"): 12}
    assert report["totals"]["unanswered"] == 1


def test_a_lost_read_response(rdma):
    path = Path(["a", "b"])
    tape = path.qp.read(0, 8) + path.qp.read(8, 8) + path.qp.read(11, 5) + path.qp.read(16, 8)
    for number, frame in enumerate(item for item in tape if isinstance(item, bytes)):
        path.travel(frame, START + 10 * US * number, 0 if number == 13 else None, len(frame) > 1000)
    report = rdma(captures([path], {"a": 0, "b": -SECOND}), "--json")
    assert losses(report) == {(B, A, "b", "a"): 1}
    assert (report["totals"]["psn_gaps"], report["totals"]["retransmits"]) == (1, 1)


@pytest.mark.parametrize("second", [bytes, fabrics.routed], ids=["equal", "routed"])
@pytest.mark.parametrize("names", ["amb", "mb", "am"])
def test_a_mirror_that_has_each_packet_twice_in_a_tunnel(rdma, second, names):
    path = Path(list(names)).run(30, loss=0.3)
    files = captures([path], dict(zip(names, (0, SECOND, -SECOND))))
    twice = sorted(files["m"] + [(now + 400, second(frame)) for now, frame in files["m"]])
    files["m"] = list(zip((now for now, _ in twice),
                          fabrics.tunneled([frame for _, frame in twice], "erspan2")))
    report = rdma(files, "--json", snap=192)
    assert losses(report) == true_losses([path])
    assert_counted_once(report, [path])


@pytest.mark.parametrize("hosts", [(A, B), ("2001:db8::1", "2001:db8::2")])
def test_a_mark_that_only_the_far_point_saw_counts(rdma, hosts):
    files = captures([Path(["a", "b"], fabrics.Qp(0, hosts)).run(5)], {"a": 0, "b": 0})
    now, frame = files["b"][9]
    files["b"][9] = now, frame[:15] + bytes([frame[15] | (3 if hosts[0] == A else 48)]) + frame[16:]
    assert rdma(files, "--json")["totals"]["ecn_ce"] == 1


def version_1(frame):
    gids = (bytes(12) + frame[at:at + 4] for at in (26, 30))
    grh = struct.pack("!IHBB16s16s", 6 << 28, len(frame) - 42, 0x1B, 1, *gids)
    return frame[:12] + b"\x89\x15" + grh + frame[42:]


@pytest.mark.parametrize("linktype, convert, at, bits", [
    (1, version_1, 15, 0x30), (247, fabrics.infiniband, 12, 0x80),
    (247, lambda frame: fabrics.infiniband(frame, (1, 2)), 52, 0x80),
], ids=["RoCEv1", "FECN", "FECN after a GRH"])
def test_so_does_a_mark_in_a_packet_with_no_ip_header(rdma, linktype, convert, at, bits):
    files = captures([Path(["a", "b"], routed=False).run(5)], {"a": 0, "b": 0})
    files = {name: [(now, bytearray(convert(frame))) for now, frame in records]
             for name, records in files.items()}
    files["b"][9][1][at] |= bits
    totals = rdma(files, "--json", linktype=linktype)["totals"]
    assert (totals["ecn_ce"], totals["duplicates"]) == (1, len(files["b"]))


@pytest.mark.parametrize("pause", [10 * SECOND, SECOND // 50], ids=["an hour", "seconds"])
@pytest.mark.parametrize("drift", [1e-4, -1e-4])
def test_clocks_that_drift(rdma, drift, pause):
    path = Path(["a", "m", "b"], routed=False).run(360, loss=0.2, pause=pause)
    report = rdma({"a": capture([path], "a"), "m": capture([path], "m", -SECOND, -drift / 3),
                   "b": capture([path], "b", SECOND, drift)}, "--json")
    assert losses(report) == true_losses([path])
    assert_counted_once(report, [path])


PARTS = {
    "numbered": lambda host, n: f"{host}/job.pcap{n or ''}",
    "dated": lambda host, n: f"{host}/job-20260102-03040{n}.pcap",
    "named by hand": lambda host, n: f"{host}/part{n}.pcap",
    "queues": lambda host, n: f"{host}/job-q{n}.pcap",
    "stripes": lambda host, n: f"{host}/disk{n % 2}/job.pcap{n // 2 or ''}",
    "outputs": lambda host, n: f"{host}/out{n % 2}/out{n % 2}-20260102T030405Z-0000000{n}.pcap",
    "striped output": lambda host, n: f"{host}/{n % 2}/all/all-20260102T030405Z-0000000{n}.pcap",
}


@pytest.mark.parametrize("kind", PARTS)
def test_the_files_of_a_recording_are_one_point(rdma, kind):
    path, files = Path(["a", "b"]).run(60, loss=0.2), {}
    for host, records in captures([path], {"a": 0, "b": SECOND}).items():
        size = len(records) // 4 + 1
        files.update({PARTS[kind](host, n): records[n * size:][:size] for n in range(4)})
    report = rdma(files, "--json", read=["a", "b"])
    assert [point["name"][0] for point in report["points"]] == ["a", "b"]
    assert list(losses(report).values()) == list(true_losses([path]).values())
    assert_counted_once(report, [path])
    alone = rdma({}, "--json", read=["a"])
    assert alone["points"] == []
    assert_counted_once(alone, [path])


def test_a_job_that_was_run_again_is_no_second_point(rdma):
    files = {name: capture([Path(["a"], start=start).run(10)], "a")
             for name, start in (("before.pcap", 0), ("after.pcap", 20 * SECOND))}
    report = rdma(files, "--json")
    assert (report["points"], report["totals"]["packets"]) == ([], 140)


def test_a_merged_file_has_a_point_for_each_interface(rdma, workdir):
    env.need_tools("mergecap")
    path = Path(["a", "b"]).run(30, loss=0.3)
    rdma(captures([path], {"a": 0, "b": -SECOND}))
    subprocess.run(["mergecap", "-I", "none", "-w", "all", "a", "b"], cwd=workdir, check=True)
    report = rdma({}, "--json", read=["all"])
    assert losses(report) == {(A, B, "all interface 0", "all interface 1"): path.lost.total()}
    assert_counted_once(report, [path])


def test_past_the_limit_all_files_are_one_point(workdir):
    records = capture([Path(["a"]).run(40)], "a")[:257]
    for number, record in enumerate(records):
        (workdir / f"part{number}").write_bytes(pcap([record]))
    run = subprocess.run([env.built("rcap"), "rdma", "-r", workdir, "--json"], check=True,
                         capture_output=True, text=True)
    assert "more than 256 recordings" in run.stderr
    assert json.loads(run.stdout)["totals"]["packets"] == 257


def test_names_stay_text(rdma):
    names = ['<i>"a\x1b[2J', "b\udcff\n"]
    files = captures([Path(names).run(3).write(drops=[{1: 0}]).run(3)], dict.fromkeys(names, 0))
    assert list(losses(rdma(files, "--json"))) == [(A, B, r'<i>"a\x1b[2J', r"b\xff\n")]
    assert "\x1b" not in rdma(files) and '<i>"a' not in rdma(files, "--html", "-")


@pytest.mark.slow
def test_more_packets_than_memory_holds(host, workdir):
    path = Path(["a", "b"]).run(30000, loss=0.01)
    for name, records in captures([path], {"a": 0, "b": -3 * SECOND}).items():
        (workdir / name).write_bytes(pcap(records))
    command = env.built("rcap"), "rdma", "-r", "a", "-r", "b", "--json"
    report = json.loads(host.run("env", "-C", workdir, f"TMPDIR={workdir}", *command))
    assert losses(report) == true_losses([path])
    assert_counted_once(report, [path])
    assert sorted(file.name for file in workdir.iterdir()) == ["a", "b"]
    failed = subprocess.run(["env", "TMPDIR=missing", *command], cwd=workdir, capture_output=True,
                            text=True, check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "temporary file in missing" in failed.stderr and "TMPDIR" in failed.stderr
