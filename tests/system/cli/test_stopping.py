"""However a capture ends, its packets are in the file or in a loss counter."""

import signal
import time

import pytest

import frames
import pcapfile
import peers


@pytest.mark.slow
def test_stop_right_after_a_burst_loses_nothing(rcap, link):
    burst = frames.stream(100, flows=8)
    for _ in range(50):
        capture = rcap.listen(link, "-B", 4096, "udp port 5201")
        link.send(burst)
        assert sorted(capture.stop(signal.SIGTERM).frames) == sorted(burst)


@pytest.mark.pipeline
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP],
                         ids=lambda number: number.name)
def test_each_stop_signal_drains_both_directions(rcap, link, number):
    incoming, outgoing = frames.stream(100), frames.stream(100, first=100, outgoing=True)
    capture = rcap.listen(link, "udp port 5201")
    link.send(incoming)
    link.send_out(outgoing)
    result = capture.stop(number)
    assert sorted(result.frames, key=frames.number_of) == incoming + outgoing
    assert (result.captured, result.received, result.dropped) == (200, 200, 0)


@pytest.mark.parametrize("options", [[], ["--queues", 4], ["--queues", 2, "--per-queue"]], ids=str)
def test_quiet_link_reaches_the_file_before_a_kill(rcap, link, options):
    sent = frames.stream(10)
    capture = rcap.listen(link, *options, "udp port 5201")
    link.send(sent)
    # The promise is a second, so this wait is the point of the test.
    time.sleep(1.5)
    capture.signal(signal.SIGKILL)
    capture.wait(-signal.SIGKILL)
    assert [frame for path in capture.paths() for frame in pcapfile.read(path).frames] == sent


@pytest.mark.pipeline
def test_overflow_while_paused_is_counted(rcap, link):
    sent = frames.stream(20000, 1000)
    capture = rcap.listen(link, "-B", 2048, "--queues", 1, "udp port 5201")
    capture.pause()
    link.send(sent)
    capture.resume()
    result = capture.stop(lossless=False)

    assert 0 < result.captured < len(sent)
    assert result.frames == sent[:result.captured]
    assert result.captured + result.lost == len(sent)
    assert result.stats["lost"]["kernel" if link.backend == "kernel" else "adapter"] == result.lost
    assert (result.received, result.dropped) == (len(sent), result.lost)


def test_unwanted_frames_are_not_counted_as_lost(rcap, link):
    wanted = frames.stream(10)
    capture = rcap.listen(link, "-B", 2048, "--queues", 1, "udp port 5201")
    capture.pause()
    link.send(frames.stream(5000, 1000, dport=5202) + wanted)
    capture.resume()
    assert capture.stop().frames == wanted


@pytest.mark.pipeline
def test_stop_under_traffic_ends_with_whole_stats(rcap, link):
    with peers.background_traffic(link):
        capture = rcap.listen(link, "--queues", 2, "udp port 5201")
        capture.wait_for_packets(100)
        assert len(capture.stop().frames) >= 100


def test_silent_link_leaves_a_valid_empty_file(rcap, link):
    result = rcap.listen(link, "tcp port 5201").stop()
    assert result.frames == []
    assert (result.captured, result.received, result.dropped) == (0, 0, 0)
    assert (result.files[0].linktype, result.files[0].snaplen) == (pcapfile.ETHERNET, 262144)


@pytest.mark.pipeline
@pytest.mark.parametrize("options", [["--queues", 1], ["--queues", 4],
                                     ["--queues", 4, "--per-queue"]], ids=str)
def test_count_stops_after_exactly_that_many_matches(rcap, link, options):
    wanted = frames.stream(300, flows=32)
    capture = rcap.listen(link, *options, "-c", 100, "udp port 5201")
    link.send(frames.stream(50, dport=5202) + wanted)
    result = capture.finish()
    assert len(set(result.frames)) == len(result.frames) == 100
    assert set(result.frames) <= set(wanted)
    if "--per-queue" not in options:
        assert result.frames == wanted[:100]


def test_count_ends_the_capture_with_no_further_packet(rcap, link):
    capture = rcap.listen(link, "-c", 1, "udp port 5201")
    link.send(frames.stream(1))
    assert "\n1 packet captured\n" in capture.finish().stderr
