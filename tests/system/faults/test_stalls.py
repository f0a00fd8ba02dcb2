"""A stalled capture keeps all that fits in its rings, however slowly the packets arrive."""

import time

import pytest

import frames

FLUSH_FLAGS = [[], ["-U"], ["--immediate-mode"]]


def send_slowly(link, packets, gap_s):
    """Those with the near end's address go out from it. A busy machine only makes it slower."""
    with link.far.packet_socket(link.far_interface) as far, \
            link.near.packet_socket(link.interface) as near:
        start_s = time.monotonic()
        for number, packet in enumerate(packets):
            time.sleep(max(start_s + number * gap_s - time.monotonic(), 0))
            (near if packet[6:12] == frames.mac(frames.NEAR_MAC) else far).send(packet)
    link.settle()


def check_stall(runs, link, packets, gap_s):
    for run in runs:
        run.pause()
    send_slowly(link, packets, gap_s)
    for run in runs:
        run.resume()
        result = run.stop()
        assert sorted(result.frames, key=frames.number_of) == packets
        assert result.output["late"] == 0


@pytest.mark.slow
def test_defaults_ride_out_ten_seconds_at_a_thousand_frames_a_second(rcap, model):
    ways = [["--backend", "kernel", *flush] for flush in FLUSH_FLAGS] + [
        ["--backend", "kernel", "--queues", 4], ["--tap", "mirror"], ["--tap", "sniff"],
        ["--tap", "mirror", "--queues", 4, "--immediate-mode"]]
    runs = [rcap.listen(model, *way, "udp") for way in ways]
    check_stall(runs, model, [frames.numbered(n, 1514, sport=40000 + n % 8, outgoing=n % 3 == 0)
                              for n in range(10000)], 0.001)


@pytest.mark.parametrize("count, size, gap_s", [(12, 60, 0.1), (200, 9000, 0.003),
                                                (12000, 60, 0.00005)])
def test_the_smallest_ring_is_used_to_its_size(rcap, veth, count, size, gap_s):
    runs = [rcap.listen(veth, "-B", 2048, *flush) for flush in FLUSH_FLAGS]
    check_stall(runs, veth, frames.stream(count, size), gap_s)


@pytest.mark.parametrize("flush", FLUSH_FLAGS, ids=str)
def test_single_frames_reach_the_file_after_the_ring_has_gone_round(rcap, veth, flush):
    run, sent = rcap.listen(veth, "-B", 2048, *flush), []
    for count, size in [(120, 9000)] * 3 + [(1, 9000), (1, 60)]:
        sent += frames.stream(count, size, first=len(sent))
        veth.send(sent[-count:])
        run.wait_for_packets(len(sent))
    assert run.stop().frames == sent
