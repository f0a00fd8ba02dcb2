"""The striding rings, where other programs go wrong: bursts, laps, fillers and counter wraps."""

import random

import pytest

import env
import frames
import nicsim
import peers

FILTER = "udp port 5201"
SMALLEST_RING_KIB = 128


def listen(rcap, model, queues, ring_kib):
    """The packet sockets take a third of -B."""
    capture = rcap.listen(model, "--queues", queues, "-B", queues * ring_kib * 3 // 2, FILTER)
    assert [queue["wqes"] * queue["strides"] * queue["stride_bytes"]
            for queue in model.host.queues()] == [ring_kib * 1024] * queues
    return capture


def mixed_stream(count, flows):
    sizes = random.Random(count)
    return [frames.numbered(number, sizes.randint(60, sizes.choice([64, 300, 1514, 1514, 9018])),
                            sport=40000 + number % flows) for number in range(count)]


def assert_same_flows(recorded, sent, flows):
    """Every byte of every frame, once, and in order within its flow."""
    def flow_of(frame):
        return frames.number_of(frame) % flows

    assert sorted(recorded, key=flow_of) == sorted(sent, key=flow_of)


@pytest.mark.pipeline
def test_burst_that_fills_the_whole_ring_before_rcap_looks(rcap, model):
    capture = listen(rcap, model, 1, 1024)
    queue, = model.host.queues()
    burst = queue["wqes"] * queue["strides"]
    sent = frames.stream(3 * burst, 60)
    for first in range(0, len(sent), burst):
        capture.pause()
        model.send(sent[first:first + burst])
        queue, = model.host.queues()
        assert queue["unread"] == queue["cq_entries"] == burst > 128
        capture.resume()
        model.host.drain()
    assert capture.stop().frames == sent


def test_burst_past_the_ring_loses_just_the_excess_and_capture_goes_on(rcap, model):
    capture = listen(rcap, model, 1, 256)
    queue, = model.host.queues()
    room = queue["wqes"] * queue["strides"]
    burst, later = frames.stream(room + 77, 60), frames.stream(100, first=room + 77)
    capture.pause()
    model.send(burst)
    capture.resume()
    model.host.drain()
    model.send(later)
    result = capture.stop(lossless=False)
    assert result.frames == burst[:room] + later
    assert result.stats["lost"] == {"adapter": 77, "kernel": 0}


@pytest.mark.parametrize("queues", [1, pytest.param(2, marks=pytest.mark.pipeline), 4])
def test_every_worker_goes_round_its_ring_many_times(rcap, model, queues):
    sent = mixed_stream(16000, flows=64)
    model.host.set_lossless()
    capture = listen(rcap, model, queues, SMALLEST_RING_KIB)
    model.send(sent)
    assert_same_flows(capture.stop().frames, sent, flows=64)
    for queue in model.host.queues():
        assert queue["laps"] >= 20 and queue["fillers"] >= 20, queue


def test_every_length_from_60_to_9018_bytes(rcap, model):
    sent = [frames.numbered(size, size) for size in range(60, 9019)]
    model.host.set_lossless()
    capture = listen(rcap, model, 1, 4096)
    model.send(sent)
    result = capture.stop()
    assert result.frames == sent
    assert [record.wirelen for record in result.records] == list(range(60, 9019))


def test_tail_of_a_wqe_is_filled_only_when_the_frame_does_not_fit(rcap, model):
    capture = listen(rcap, model, 1, SMALLEST_RING_KIB)
    queue, = model.host.queues()
    quarter = queue["strides"] * queue["stride_bytes"] // 4
    exact = frames.stream(4, quarter)
    one_over = frames.stream(3, quarter, first=4) + [frames.numbered(7, quarter + 1)]
    for batch, fillers in (exact, 0), (one_over, 1):
        model.send(batch)
        assert model.host.queues()[0]["fillers"] == fillers
    assert capture.stop().frames == exact + one_over


@pytest.mark.parametrize("queues, ring_kib, short, counter, wrap", [
    (2, 1024, {"wqes_short": 12}, "wqes_done", nicsim.WQE_COUNTER_WRAP),
    (1, 2048, {"cqes_short": 1000}, "cqes", nicsim.CQ_INDEX_WRAP),
], ids=["16-bit doorbell", "24-bit consumer index"])
def test_counters_wrap(rcap, model, queues, ring_kib, short, counter, wrap):
    sent = mixed_stream(4000, flows=16)
    model.host.set_lossless()
    capture = listen(rcap, model, queues, ring_kib)
    skipped = model.host.fast_forward(**short)
    before = model.host.queues()
    model.send(sent)
    result = capture.stop()

    assert_same_flows(result.frames, sent, flows=16)
    assert result.stats["unmatched"] == skipped
    for earlier, later in zip(before, model.host.queues()):
        assert earlier[counter] < wrap < later[counter], (earlier, later)


def test_sleeping_worker_is_woken_by_the_adapter_each_time(rcap, model):
    capture = listen(rcap, model, 1, 1024)
    sent = []

    def events_after_a_frame():
        sent.append(frames.numbered(len(sent)))
        model.send(sent[-1:])
        model.host.drain()
        return model.host.queues()[0]["events"]

    # The sequence number of an arming has two bits.
    env.wait_until(lambda: events_after_a_frame() >= 10, "ten completion events")
    assert capture.stop().frames == sent


@pytest.mark.pipeline
def test_stop_under_traffic_removes_rules_then_queues_then_memory(rcap, model):
    with peers.background_traffic(model):
        capture = rcap.listen(model, "--queues", 2, FILTER)
        capture.wait_for_packets(100)
        result = capture.stop()
    state = model.host.state()
    assert len(result.frames) == sum(queue["packets"] for queue in state["queues"])
    assert not state["rules"] and not state["contexts"]

    commands = model.host.commands()
    assert not [command for command in commands if "errno" in command]
    order = ["destroy_flow", "destroy_qp", "destroy_rwq_ind_table", "destroy_wq", "dereg_mr",
             "dealloc_pd"]
    steps = [command["name"] for command in commands if command["name"] in order]
    assert steps == sorted(steps, key=order.index) and set(steps) == set(order)


def test_queue_that_is_still_ready_is_reset_when_an_error_loses_our_position(rcap, model):
    capture, sent = listen(rcap, model, 1, SMALLEST_RING_KIB), frames.stream(4)
    model.send(sent[:1])
    model.host.error_cqe(0x01)
    model.send(sent[1:2])
    model.host.bad_cqe("index")
    model.send(sent[2:3])
    env.wait_until(lambda: "has been reset" in capture.stderr, "the queue's reset")
    model.send(sent[3:])
    result = capture.stop(lossless=False)
    assert (result.frames, result.stats["lost"]["adapter"]) == ([sent[0], sent[3]], 2)
    assert model.host.queues()[0]["resets"] == 1
