"""One time scale for both directions, whatever the card's own clock says."""

import time

import pytest

import env
import frames
import pcapfile
from daemons import Daemon

SMALL = ["--queues", 1, "-B", 4096]
SECOND = 10**9
SLACK_NS = SECOND // 20
EXCHANGES = 100


def exchange(model):
    """Nothing listens, so the host answers each request at once. Returns the times around it."""
    began_ns = time.time_ns()
    model.far.run("bash", "-c", f"for i in {{1..{EXCHANGES}}}; do "
                  f"! : 2>/dev/null </dev/tcp/{frames.NEAR_IP[4]}/5201; done")
    return began_ns, time.time_ns()


@pytest.mark.parametrize("own", [False, True], ids=["utc", "own"])
@pytest.mark.parametrize("switches, offset_s", [
    (["tai"], 37), (["clock-offset-ms=-160000"], -160),
    (["tai", "no-free-running"], 37), (["tai", "no-clock-register"], 37),
    (["clock-offset-ms=-160000", "no-clock-register", "no-ptp-extended"], -160),
    (["tai", "no-clock-register", "no-free-running"], 37)], ids=str)
def test_reply_follows_its_request_on_one_scale(rcap, model_with, switches, offset_s, own):
    model = model_with(*switches)
    model.add_addresses()
    capture = rcap.listen(model, *SMALL, *["-j", "adapter_unsynced"] * own, "tcp port 5201")
    began_ns, ended_ns = exchange(model)
    result = capture.stop()

    senders = [frame[6:12] for frame in result.frames]
    assert senders == [frames.mac(frames.FAR_MAC), frames.mac(frames.NEAR_MAC)] * EXCHANGES
    times_ns = [time_ns - own * offset_s * SECOND for time_ns in result.files[0].times_ns]
    assert began_ns - SLACK_NS < min(times_ns) and max(times_ns) < ended_ns + SLACK_NS
    source, = result.stats["sources"]
    assert abs(source["clock_offset_ns"] - offset_s * SECOND) < SLACK_NS
    assert ("own time of day" if own else "converted to UTC") in source["clock"]
    assert f" s {'ahead of' if offset_s > 0 else 'behind'} UTC" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("args", [[], ["-j", "adapter_unsynced"]], ids=["utc", "own"])
def test_replies_come_to_follow_their_requests_on_a_card_that_drifts(rcap, model_with, args):
    """Until rcap has measured the rate, the card gains more in 0.1 s than a reply takes."""
    model = model_with("clock-offset-ms=-160000", "drift-ppm=200")
    model.add_addresses()
    capture = rcap.listen(model, *SMALL, *args, "tcp port 5201")
    in_order = [frames.mac(frames.FAR_MAC), frames.mac(frames.NEAR_MAC)] * EXCHANGES

    def another_round_is_in_order():
        before = capture.count_on_disk()
        exchange(model)
        capture.wait_for_packets(before + len(in_order))
        recorded = pcapfile.read(capture.path, growing=True).frames[before:]
        return [frame[6:12] for frame in recorded] == in_order

    env.wait_until(lambda: all(another_round_is_in_order() for _ in range(8)), "the order to hold")
    capture.stop()


@pytest.mark.parametrize("args", [[], ["-j", "adapter_unsynced"]], ids=["utc", "own"])
def test_clock_that_cannot_be_read_gives_the_hosts_stamps(rcap, model_with, args):
    model, sent = model_with("no-clock-register", "no-phc", "tai"), frames.stream(20)
    capture = rcap.listen(model, *SMALL, *args, "udp")
    began_ns = time.time_ns()
    model.send(sent)
    result = capture.stop()
    assert result.frames == sent and "the clock of mlx5_0 cannot be read" in result.stderr
    assert all(began_ns <= time_ns <= time.time_ns() for time_ns in result.files[0].times_ns)


@pytest.mark.parametrize("clock, backend, words", [
    ("adapter_unsynced", "mlx5", "own time of day"), ("host", "kernel", "the host's, UTC")])
def test_rules_file_runs_on_the_chosen_clock(rcap, model, clock, backend, words):
    run = Daemon(rcap, model, "capture main: udp", *SMALL, "-i", model.interface, "-j", clock,
                 wait=False)
    run.run.wait_for_text("listening on")
    run.stop()
    source, = run.stats["sources"]
    assert source["backend"] == backend and words in source["clock"]


@pytest.mark.parametrize("waits", [False, True])
def test_clock_is_refused_for_an_interface_that_is_not_looked_at(rcap, model, waits):
    run = Daemon(rcap, model, "capture main: udp", "-j", "adapter_unsynced",
                 *["-i", model.interface, "--wait"] * waits, wait=False)
    assert "-j needs an interface" in run.run.wait(status=1)


def test_pcapng_names_the_clock_and_its_offset(rcap, model_with, workdir):
    model = model_with("clock-offset-ms=160000")
    capture = rcap.listen(model, *SMALL, "-c", 1, "udp", path=workdir / "out.pcapng")
    model.send(frames.stream(1))
    capture.wait()
    _, _, offset = capture.path.read_bytes().partition(
        b"clock: the adapter's, converted to UTC; the host's for sent frames; "
        b"adapter minus UTC at the start: ")
    assert float(offset.split()[0]) == pytest.approx(160, abs=0.05)


@pytest.mark.parametrize("own", [False, True], ids=["utc", "own"])
@pytest.mark.parametrize("offset_s", [160, -160])
def test_rotation_keeps_its_period_whatever_the_offset(rcap, model_with, workdir, offset_s, own):
    model = model_with(f"clock-offset-ms={offset_s * 1000}")
    capture = rcap.listen(model, *SMALL, *["-j", "adapter_unsynced"] * own, "-G", 1, "udp",
                          path=workdir / "at-%s.pcap")
    model.send(frames.stream(5))
    env.wait_until(lambda: len(list(workdir.glob("at-*.pcap"))) >= 2, "an idle rotation")
    capture.process.terminate()
    capture.wait()
    paths = sorted(workdir.glob("at-*.pcap"))
    assert sum((pcapfile.read(path).frames for path in paths), []) == frames.stream(5)
    for path in paths:
        assert abs(int(path.stem[3:]) - own * offset_s - time.time()) < 80


@pytest.mark.parametrize("args", [[], ["-j", "adapter_unsynced"]], ids=["utc", "own"])
@pytest.mark.parametrize("hidden", [0, 1], ids=["register", "ptp"])
def test_back_to_back_frames_keep_their_spacing(rcap, model_with, args, hidden):
    model = model_with("clock-khz=1000000", "stamp-gap-ns=100", f"no-clock-register={hidden}")
    capture = rcap.listen(model, *SMALL, *args, "udp")
    model.host.hold()
    model.far.send(model.far_interface, frames.stream(50))
    model.host.release()
    times_ns = capture.stop().files[0].times_ns
    gaps = [later - earlier for earlier, later in zip(times_ns, times_ns[1:])]
    # While an error is being worked off, the scale runs up to 1% fast or slow.
    assert len(gaps) == 49 and all(98 <= gap <= 102 for gap in gaps), gaps


@pytest.mark.parametrize("switches", [[], ["no-clock-register"]], ids=["register", "ptp"])
def test_stamps_stay_on_utc_when_the_cards_clock_is_set(rcap, model_with, switches):
    model = model_with(*switches)
    capture = rcap.listen(model, *SMALL, "udp")
    model.host.set("tai")
    began_ns = time.time_ns()
    model.send(frames.stream(1))
    capture.wait_for_packets(1)
    result = capture.stop()
    assert began_ns - SLACK_NS < result.files[0].times_ns[0] < time.time_ns()
