"""The flags of a live capture, and what it does to the interface."""

import signal

import pytest

import env
import frames
import pcapfile


def test_listening_line_is_tcpdumps(rcap, link):
    capture = rcap.listen(link, "-s", 96, "udp")
    assert (f"rcap: listening on {link.interface}, link-type EN10MB (Ethernet), "
            "snapshot length 96 bytes") in capture.stop().stderr.splitlines()


def test_auto_says_nothing_where_there_is_no_rdma_device(rcap, veth):
    result = rcap.listen(veth, "--backend", "auto", "udp").stop()
    assert result.stats["sources"][0]["backend"] == "kernel"
    assert [line for line in result.stderr.splitlines()
            if line and "packets" not in line and "listening on" not in line] == []


def test_auto_does_not_take_another_interfaces_adapter(rcap, model):
    capture = rcap.capture(model.host, "-i", model.wire, "udp")
    capture.wait_for_text("listening on")
    assert capture.stop().stats["sources"][0]["backend"] == "kernel"


def test_kernel_path_can_be_forced_on_an_adapter(rcap, model):
    sent = frames.stream(10)
    capture = rcap.listen(model, "--backend", "kernel", "udp port 5201")
    model.send(sent)
    result = capture.stop()
    assert result.stats["sources"][0]["backend"] == "kernel"
    assert result.frames == sent


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)],
                         ids=["SIGTERM", "SIGKILL"])
def test_promiscuous_mode_lasts_as_long_as_the_capture(rcap, link, number, status):
    before = link.promiscuity()
    capture = rcap.listen(link, "--queues", 2, "udp")
    assert link.promiscuity() == before + 1
    capture.signal(number)
    capture.wait(status)
    env.wait_until(lambda: link.promiscuity() == before, "promiscuous mode to end")


def test_promiscuous_mode_can_be_left_off(rcap, link):
    sent = frames.stream(10)
    before = link.promiscuity()
    capture = rcap.listen(link, "-p", "udp")
    assert link.promiscuity() == before
    link.send(sent)
    assert capture.stop().frames == sent


@pytest.mark.parametrize("kib", [2048, 8192])
def test_buffer_size_is_in_kib(rcap, link, kib):
    capture = rcap.listen(link, "-B", kib, "--queues", 1, "udp")
    capture.pause()
    link.send([frames.numbered(0, 1000)] * 10000)
    capture.resume()
    held_kib = len(capture.stop(lossless=False).frames) * 1000 / 1024
    # Headers and padding take a share, and so does the adapter's packet socket.
    assert kib / 3 < held_kib <= kib


@pytest.mark.pipeline
@pytest.mark.parametrize("snaplen", [0, 14, 61, 1514])
def test_snap_length_cuts_the_data_and_keeps_the_wire_length(rcap, link, snaplen):
    sent = [frames.numbered(0, size, tags=tags) for size in (60, 61, 62, 1514, 9000)
            for tags in ([], [100])]
    capture = rcap.listen(link, "-s", snaplen, "udp port 5201")
    link.send(sent)
    link.send_out(sent)
    result = capture.stop()
    limit = snaplen or pcapfile.SNAPLEN_MAX
    assert result.files[0].snaplen == limit
    assert sorted((record.data, record.wirelen) for record in result.records) == sorted(
        (frame[:limit], len(frame)) for frame in sent * 2)


def test_stamps_are_nanoseconds_unless_micro_is_given(rcap, veth):
    captures = [rcap.listen(veth), rcap.listen(veth, "--micro")]
    veth.send(frames.stream(50))
    nano, micro = (capture.stop().files[0] for capture in captures)
    assert nano.nano and not micro.nano
    assert any(time_ns % 1000 for time_ns in nano.times_ns)
    assert len(nano.records) == len(micro.records) == 50
    # The kernel may stamp each socket's copy by itself.
    assert min(abs(a - b) for a, b in zip(nano.times_ns, micro.times_ns)) < 10**5


def test_frames_that_only_software_can_refuse_are_counted_as_unmatched(rcap, model):
    sent = frames.stream(40, 100)
    wanted = [frame for frame in sent if frame[14 + 20 + 20] & 1]
    capture = rcap.listen(model, "udp port 5201 and udp[20] & 1 = 1")
    model.send(sent)
    result = capture.stop()
    assert result.frames == wanted
    assert (result.stats["seen"], result.stats["unmatched"]) == (40, 40 - len(wanted))
