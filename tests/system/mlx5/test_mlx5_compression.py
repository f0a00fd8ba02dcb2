"""Compressed CQEs give the packets, tags and counts that plain ones give."""

import itertools
import json
import random
import signal

import pytest

import env
import frames
import pcapfile

COMPRESSED = "--cqe-compression"
SMALLEST_RING = ["-B", 192]


def mixed_stream(count, first=0, **fields):
    """Mostly small frames, so that blocks get long, and enough large ones to need fillers."""
    sizes = random.Random(count)
    return [frames.numbered(number, sizes.randint(60, sizes.choice([64] * 20 + [300, 1514])),
                            **fields) for number in range(first, first + count)]


def send_at_once(model, sent):
    """The model compresses only what arrives together."""
    model.host.hold()
    model.send(sent)
    model.host.release()
    model.host.settle()


@pytest.mark.pipeline
@pytest.mark.parametrize("tap", ["mirror", "sniff"])
def test_every_frame_arrives_over_many_laps(rcap, model, tap):
    sent = mixed_stream(30000)
    model.host.set_lossless()
    capture = rcap.listen(model, "--queues", 1, "-B", 384, "--tap", tap, COMPRESSED, "udp")
    send_at_once(model, sent)
    result = capture.stop()
    assert result.frames == sent
    queue, = model.host.queues()
    assert queue["cqes"] > 7 * queue["cq_entries"] and queue["blocks_wrapped"], queue
    assert queue["block_fillers"] and queue["cqes"] / 2 < queue["block_cqes"] < queue["cqes"], queue
    source, = result.stats["sources"]
    assert source["cqe_compression"] and source["compressed_cqes"] == queue["block_cqes"]


def test_packets_of_a_block_share_a_timestamp_as_rcap_says_at_the_start(rcap, model):
    model.host.set("stamp-gap-ns=100")
    capture = rcap.listen(model, "--queues", 1, "--nano", COMPRESSED, "udp")
    assert capture.stderr.count("up to 64 packets in a row may share one timestamp") == 1
    send_at_once(model, frames.stream(103, 60))
    stamps = [record.time_ns for record in capture.stop().records]
    assert [len(list(run)) for _, run in itertools.groupby(stamps)] == [2, 8, 1, 9, 17, 1, 1, 64]


def test_drops_before_a_block_are_counted_once(rcap, model):
    """With neither of the adapter's counters, the CQEs' drop counts are all that rcap has."""
    model.host.set("no-counters", "out-of-buffer-stuck")
    capture = rcap.listen(model, "--queues", 1, *SMALLEST_RING, COMPRESSED, "udp")
    room = model.host.queues()[0]["cq_entries"]
    for _ in range(5):
        capture.pause()
        send_at_once(model, frames.stream(room + 7, 60))
        capture.resume()
        model.host.drain()
    send_at_once(model, frames.stream(100, 60))
    result = capture.stop(lossless=False)
    assert (len(result.frames), result.stats["lost"]["adapter"]) == (5 * room + 100, 5 * 7)


@pytest.mark.pipeline
def test_queue_is_reset_with_blocks_unread_and_goes_on_for_laps(rcap, model):
    before, unread, after = mixed_stream(3000), frames.stream(200, 60), mixed_stream(6000, 3000)
    model.host.set_lossless()
    capture = rcap.listen(model, "--queues", 1, *SMALLEST_RING, COMPRESSED, "udp")
    send_at_once(model, before)
    model.host.drain()
    capture.pause()
    model.host.error_cqe(0x01)
    model.send(unread[:1])
    model.host.bad_cqe("index")
    send_at_once(model, unread[1:])
    capture.resume()
    env.wait_until(lambda: "has been reset" in capture.stderr, "the queue's reset")
    send_at_once(model, after)
    result = capture.stop(lossless=False)
    assert (result.frames, result.stats["lost"]["adapter"]) == (before + after, len(unread))


@pytest.mark.pipeline
def test_taken_and_copied_frames_keep_their_tags_across_reloads(rcap, model):
    def write(action):
        (rcap.directory / "rcap.rules").write_text(
            "interface ens1 queues 1 backend mlx5 buffer 192KiB cqe-compression\ndirectory .\n"
            f"capture all: udp\n{action} some: udp dst port 7\n")

    def recorded(output):
        return [frame for path in sorted((rcap.directory / output).glob("*.pcap"))
                for frame in pcapfile.read(path).frames]

    control, sent, some = ["--control", rcap.directory / "control"], [], []
    model.host.set_lossless()
    write("take")
    run = rcap.spawn("run", "rcap.rules", *control, "--stats", "stats.json", host=model.host)
    run.wait_for_text("listening on")
    for action in "capture", "take", "take":
        first = len(sent)
        for count, dport in [(150, 7), (90, 8), (3, 7), (1, 8)] * 10:
            sent += mixed_stream(count, len(sent), dport=dport)
            some += sent[-count:] if dport == 7 else []
        send_at_once(model, sent[first:])
        write(action)
        rcap.spawn("reload", *control).wait()
    run.signal(signal.SIGTERM)
    run.wait()
    stats = json.loads((rcap.directory / "stats.json").read_text())
    assert (recorded("all"), recorded("some")) == (sent, some)
    assert stats["seen"] == len(sent) and stats["sources"][0]["compressed_cqes"] > len(sent) / 2
    assert model.host.port()["trapped"] == len(some) * 2 // 3


@pytest.mark.parametrize("lack", ["no-cqe-compression", "no-stride-index"])
def test_card_without_it_is_named_and_captures_all_the_same(rcap, model, lack):
    sent = frames.stream(50)
    model.host.set(lack)
    capture = rcap.listen(model, "--queues", 1, COMPRESSED, "udp")
    send_at_once(model, sent)
    result = capture.stop()
    assert "mlx5_0 cannot compress" in result.stderr and "share one" not in result.stderr
    assert result.frames == sent and not result.stats["sources"][0]["cqe_compression"]


def test_kernel_path_refuses_it_if_chosen_and_says_so_if_not(rcap, veth):
    assert "CQE compression is for an adapter" in rcap.spawn(
        "-i", veth.interface, "--backend", "kernel", COMPRESSED, host=veth.host).wait(1)
    (rcap.directory / "rcap.rules").write_text(
        "interface ens1 backend kernel cqe-compression\ncount all: any\n")
    assert "rcap.rules:1:31: " in rcap.spawn("check", "rcap.rules").wait(1)
    capture = rcap.listen(veth, "--backend", "auto", COMPRESSED, "udp")
    assert "CQE compression has no effect on the kernel path" in capture.stop().stderr
