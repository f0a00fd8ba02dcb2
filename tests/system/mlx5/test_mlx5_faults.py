"""Loss and faults in the adapter: the files stay whole, and the statistics add up."""

import errno
import re
import signal

import pytest

import archives
import env
import frames
import nicsim
import peers
from daemons import Daemon

FILTER = "udp port 5201"
SMALL = ["--queues", 1, "-B", 384]
WRAP = 1 << 32


def overfill(capture, model, excess):
    queue, = model.host.queues()
    capture.pause()
    model.send(frames.stream(queue["wqes"] * queue["strides"] + excess, 60))
    capture.resume()
    model.host.drain()


@pytest.mark.parametrize("switches, args, counted", [
    ([], [FILTER], True), ([], [], False), (["no-counters"], [FILTER], False),
    (["no-counted-copies"], [FILTER], False)], ids=str)
def test_loss_is_exact_or_shared_and_out_of_buffer_crosses_its_wrap(rcap, model, switches, args,
                                                                    counted):
    model.host.set(*switches)
    model.host.set_out_of_buffer(WRAP - 20)
    capture = rcap.listen(model, *SMALL, "--fail-on-loss", *args)
    overfill(capture, model, 50)
    result = capture.stop(status=2, lossless=False)
    assert model.host.state()["out_of_buffer"] == 30
    assert result.stats["sources"][0]["out_of_buffer"] == 50
    assert result.stats["lost"]["adapter"] == result.dropped == 50
    assert ("shared with other verbs programs" in result.stderr) != counted
    assert result.stats["lost_shared"] != counted


def test_loss_stays_counted_across_a_failure_of_the_device(rcap, model):
    running = Daemon(rcap, model, f"capture all: {FILTER}", settings="queues 1 buffer 384KiB")
    for turn in 1, 2:
        model.host.error_cqe(0x01)
        model.send(frames.stream(3))
        running.wait_for_stats(lambda now: now["lost"]["adapter"] == turn, "the loss")
        running.ask("rotate")
        model.host.reset_firmware()
        env.wait_until(lambda: running.run.stderr.count("listening on") > turn, "the adapter")
    running.stop()
    assert (running.stats["seen"], running.stats["lost"]["adapter"]) == (6, 2)
    assert [archives.sidecar(path)["lost"] for path in running["all"].finished()] == [1, 1]


def test_reload_that_meets_a_dead_device_keeps_its_counts(rcap, model):
    running = Daemon(rcap, model, f"capture all: {FILTER}")
    running.run.pause()
    model.host.fail_firmware()
    running.run.signal(signal.SIGHUP)
    running.run.resume()
    running.run.wait_for_text("waiting for it")
    running.stop()
    assert (running.stats["lost"]["adapter"], running.stats["discarded"]) == (0, 0)


def test_outage_is_told_and_fails_on_loss(rcap, model):
    running = Daemon(rcap, model, f"capture all: {FILTER}", "--fail-on-loss")
    model.host.reset_firmware()
    env.wait_until(lambda: running.run.stderr.count("listening on") == 2, "the adapter")
    assert running.live_stats()["sources"][0]["outages"] == 1
    running.run.signal(signal.SIGTERM)
    assert "ens1 had 1 outage, whose packets are in no count" in running.run.wait(2)


def test_another_programs_drops_stay_outside_the_sums(rcap, model):
    capture = rcap.listen(model, *SMALL, "--fail-on-loss", FILTER)
    model.host.set_out_of_buffer(1000)
    result = capture.stop()
    assert (result.stats["seen"], result.stats["sources"][0]["out_of_buffer"]) == (0, 1000)


def wait_for_resets(capture, count):
    env.wait_until(lambda: capture.stderr.count("has been reset") >= count, "the queue's reset")


def test_error_that_concerns_one_frame_loses_only_that(rcap, model):
    sent = frames.stream(20, 700)
    capture = rcap.listen(model, *SMALL, FILTER)
    model.send(sent[:5])
    model.host.error_cqe(0x01)
    model.send(sent[5:])
    result = capture.stop(lossless=False)
    assert result.frames == sent[:5] + sent[6:] and result.stats["lost"]["adapter"] == 1
    assert model.host.queues()[0]["resets"] == 0


def test_stopped_queue_is_reset_each_time_and_its_loss_counted(rcap, model):
    capture = rcap.listen(model, *SMALL, FILTER)
    faults = [*nicsim.FATAL_SYNDROMES, None, None]
    kept = []
    for number, syndrome in enumerate(faults):
        kept += frames.stream(100, 700, first=len(kept))
        model.send(kept[-100:])
        model.host.drain()
        capture.pause()
        model.host.error_cqe(syndrome) if syndrome else model.host.wq_fatal()
        model.send(frames.stream(3, first=9000))
        capture.resume()
        wait_for_resets(capture, number + 1)
    model.send(frames.stream(1, first=len(kept)))
    result = capture.stop(lossless=False)
    assert result.frames == kept + frames.stream(1, first=len(kept))
    assert result.stats["lost"]["adapter"] == 3 * len(faults)


@pytest.mark.pipeline
def test_queues_are_reset_under_traffic(rcap, model):
    with peers.background_traffic(model):
        capture = rcap.listen(model, "--queues", 2, "-B", 16384, FILTER)
        for number, fault in enumerate([model.host.wq_fatal, lambda: model.host.error_cqe(4)]):
            fault()
            wait_for_resets(capture, number + 1)
            capture.wait_for_packets(capture.count_on_disk() + 2000)
        result = capture.stop(lossless=False)
    missed = sum(queue[key] for queue in model.host.queues()
                 for key in ("drops", "discards", "spoiled"))
    assert result.stats["lost"]["adapter"] == missed > 0


def test_queue_that_fails_again_and_again_ends_the_capture(rcap, model):
    capture = rcap.listen(model, *SMALL, FILTER)
    for number in range(3):
        model.host.wq_fatal()
        wait_for_resets(capture, number + 1)
    model.host.wq_fatal()
    assert "resets do not mend" in capture.finish(1).stderr


def test_completion_that_names_another_wqe_is_counted_and_is_no_loss(rcap, model):
    sent = frames.stream(30)
    capture = rcap.listen(model, *SMALL, "--fail-on-loss", FILTER)
    model.host.bad_cqe("wqe-id")
    model.send(sent[:10])
    env.wait_until(lambda: "numbers its WQEs" in capture.stderr, "the warning")
    model.host.set("wrong-wqe-id")
    model.send(sent[10:])
    result = capture.stop()
    assert result.frames == sent and result.stats["sources"][0]["misnumbered"] == 1 + 20
    assert result.stderr.count("numbers its WQEs") == 1


def test_misnumbered_completions_have_a_metric(rcap, model):
    metrics = rcap.directory / "rcap.prom"
    (rcap.directory / "rcap.rules").write_text(
        "interface ens1 queues 1 backend mlx5\nmetrics rcap.prom\ncount all: udp\n")
    model.host.set("wrong-wqe-id")
    run = rcap.spawn("run", "rcap.rules", "--control", "control", host=model.host)
    run.wait_for_text("listening on")
    model.send(frames.stream(7))
    model.host.drain()
    run.signal(signal.SIGTERM)
    run.wait()
    assert re.search(r'^rcap_adapter_misnumbered_packets_total{.*interface="ens1"} 7$',
                     metrics.read_text(), re.MULTILINE)


@pytest.mark.parametrize("kind", [kind for kind in nicsim.BAD_CQES if kind != "wqe-id"])
def test_senseless_completion_ends_the_capture_after_the_packets_before_it(rcap, model, kind):
    sent = frames.stream(20)
    capture = rcap.listen(model, *SMALL, FILTER)
    model.send(sent[:10])
    capture.pause()
    model.host.bad_cqe(kind)
    model.send(sent[10:])
    capture.resume()
    result = capture.finish(1, lossless=False)
    assert result.frames == sent[:10] and result.stats["lost"]["adapter"] == 10
    assert "makes no sense" in result.stderr


def refuse_the_reset(host):
    host.fail("modify_wq", errno.EIO)
    host.wq_fatal()


@pytest.mark.parametrize("args", [[FILTER], []], ids=["mirror", "sniff"])
@pytest.mark.parametrize("fault, said", [
    (nicsim.NicSim.cq_error, "CQ error"), (refuse_the_reset, "cannot reset"),
    (nicsim.NicSim.fail_firmware, "firmware failed"),
    (nicsim.NicSim.reset_firmware, "firmware failed"), (nicsim.NicSim.unplug, "mlx5_0"),
], ids=lambda value: getattr(value, "__name__", ""))
def test_fatal_fault_under_traffic_ends_with_whole_files(rcap, model, args, fault, said):
    model.host.set_out_of_buffer(1000)
    with peers.background_traffic(model, 5000):
        capture = rcap.listen(model, "--queues", 2, "-B", 16384, "-U", *args)
        capture.wait_for_packets(100)
        fault(model.host)
        result = capture.finish(1, lossless=False)
    # Unplugging takes the interface too, and rcap may notice that first.
    assert said in result.stderr or (
        fault is nicsim.NicSim.unplug and "interface disappeared" in result.stderr)
    assert len(result.frames) == sum(queue["packets"] for queue in model.host.queues())
    assert result.stats["sources"][0]["out_of_buffer"] == 0
    assert not model.host.rules() and not model.host.state()["contexts"]


@pytest.mark.parametrize("args", [[FILTER], []], ids=["mirror", "sniff"])
def test_capture_outlasts_a_pulled_cable(rcap, model, args):
    sent = frames.stream(10)
    capture = rcap.listen(model, *SMALL, *args)
    for up in False, True:
        model.host.set_link(up)
        capture.wait_for_text("the link is up" if up else "the link is down")
    model.send(sent)
    assert capture.stop().frames == sent
