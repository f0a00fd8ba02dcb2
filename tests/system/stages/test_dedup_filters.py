"""dedup comes before the rules, so nothing ahead of it may hide a first copy or a payload."""

import env
import frames
import pcapfile
import pytest

# The even packets come first on VLAN 200, from another MAC address; the odd ones come there second.
PACKETS = frames.stream(20)
PAIRS = [[frames.tagged(frame[:11] + b"\x09" + frame[12:], 200),
          frames.tagged(frame, 100)][::-1 if n % 2 else 1] for n, frame in enumerate(PACKETS)]
FILTERS = ["vlan 100", "vlan 100 and udp port 5201", f"ether src {frames.FAR_MAC}"]


@pytest.mark.parametrize("text", FILTERS)
def test_a_live_filter_judges_the_first_copy(rcap, link, text):
    run = rcap.listen(link, "--dedup", "20s", "--queues", 1, text)
    link.send(sum(PAIRS, []))
    assert run.stop().frames == [pair[0] for pair in PAIRS[1::2]]


def test_a_direction_in_the_filter_does_too(rcap, veth):
    run = rcap.listen(veth, "--dedup", "20s", "--queues", 1, "outbound")
    veth.send(PACKETS[:10])
    veth.send_out(PACKETS)
    assert run.stop().frames == PACKETS[10:]


def test_a_snap_length_does_not_make_packets_alike(rcap, link):
    frame = frames.ip_frame(4, frames.UDP, frames.transport(frames.UDP, 1, 2, bytes(900)), ident=1)
    run = rcap.listen(link, "--dedup", "20s", "-s", 64)
    link.send([frame, frame[:-1] + b"\1", frame])
    assert run.stop().frames == [frame[:64]] * 2


@pytest.mark.parametrize("text", FILTERS)
def test_a_search_by_index_gives_what_a_full_read_does(rcap, host, workdir, text):
    (workdir / "ring").mkdir()
    for name, vlan in ("a", b"\0\x64"), ("b", b"\0\xc8"):
        pcapfile.write(workdir / f"ring/{name}.pcap", [
            pcapfile.Record(pcapfile.EPOCH_NS + n * 1000, frame, len(frame))
            for n, frame in enumerate(sum(PAIRS, [])) if frame[14:16] == vlan])
    whole = rcap.read(workdir / "ring", "--dedup", "1ms", text).frames
    host.run(env.built("rcap"), "index", workdir / "ring")
    assert rcap.read(workdir / "ring", "--dedup", "1ms", text).frames == whole
    assert whole == [pair[0] for pair in PAIRS[1::2]]


def test_a_search_by_index_finds_a_first_copy_with_another_tunnel_id(rcap, host, workdir):
    (workdir / "ring").mkdir()
    for vni in 1, 2:
        wrapped = [frames.ip_frame(4, frames.UDP, frames.transport(
            frames.UDP, 50000, 4789, bytes([8, 0, 0, 0, 0, 0, vni, 0]) + frame))
            for frame in PACKETS[:10 * vni]]
        pcapfile.write(workdir / f"ring/{vni}.pcap", [
            pcapfile.Record(pcapfile.EPOCH_NS + n * 1000 + vni, frame, len(frame))
            for n, frame in enumerate(wrapped)])
    host.run(env.built("rcap"), "index", workdir / "ring")
    assert rcap.read(workdir / "ring", "--decap", "vxlan", "--dedup", "1ms",
                     "tunnel id 2").frames == PACKETS[10:]
