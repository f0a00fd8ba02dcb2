"""The main command, on real TCP traffic."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import env
import frames
import peers


@pytest.mark.parametrize("version", [pytest.param(4, marks=pytest.mark.pipeline), 6])
def test_file_holds_what_tcpdump_sees_at_the_far_end(rcap, link, host, workdir, version):
    env.need_tools("tshark")
    peers.prepare_for_iperf3(link)
    tcpdump = peers.Tcpdump(link.far, link.far_interface, "tcp port 5201", workdir)
    capture = rcap.listen(link, "--backend", "auto", "tcp port 5201")

    link.send(frames.stream(5) + frames.stream(5, protocol=frames.TCP, dport=5202))
    peers.iperf3(link, "--bytes", "4M", "--parallel", 4, "--length", "32K", version=version)
    expected = tcpdump.stop_after(*peers.send_last_frames(link))
    result = capture.stop()

    assert result.stats["sources"][0]["name"] == link.interface
    assert result.stats["sources"][0]["backend"] == link.backend
    assert peers.as_on_a_wire(result.frames) == peers.as_on_a_wire(expected)
    senders = Counter(frame[6:12] for frame in result.frames)
    assert senders[frames.mac(frames.FAR_MAC)] > 100 and senders[frames.mac(frames.NEAR_MAC)] > 20
    assert result.output["late"] == 0

    rows = host.run("tshark", "-n", "-r", capture.path, "-T", "fields", "-e", "frame.len",
                    "-e", "frame.time_delta", "-e", "tcp.port").splitlines()
    assert len(rows) == len(result.frames)
    for row, frame in zip(rows, result.frames):
        length, delta, ports = row.split()
        assert int(length) == len(frame) and float(delta) >= 0 and "5201" in ports.split(",")


def test_frames_that_the_port_refuses_during_a_run_fail_on_loss(rcap, model):
    peers.prepare_for_iperf3(model)
    capture = rcap.capture(model.host, "-i", "ens1", "tcp port 5201", "--fail-on-loss")
    capture.wait_for_text("listening on")
    model.host.lose("crc", 1)
    model.send(frames.stream(1))

    def refuse_once_it_flows():
        env.wait_until(lambda: model.host.port()["to_host"] > 100, "the transfer")
        model.host.lose("discards", 20)

    with ThreadPoolExecutor(1) as thread:
        ordered = thread.submit(refuse_once_it_flows)
        peers.iperf3(model, "--time", 1, "--bitrate", "40M", "--length", "8K")
        ordered.result()
    result = capture.stop(status=2)
    assert result.stats["sources"][0]["backend"] == "mlx5" and len(result.frames) > 1000
    assert model.host.port()["discards"] == 20
    assert "\n21 packets dropped by interface\n" in result.stderr
    assert "ens1 dropped 20 frames, of any traffic, as discards" in result.stderr


def test_offload_frames_are_kept_whole_with_one_warning(rcap, veth):
    env.need_tools("ethtool")
    veth.set_mtu(1500)
    veth.add_addresses()
    settings = veth.near.run("ethtool", "-k", veth.interface)
    capture = rcap.listen(veth, "tcp port 5201")
    peers.iperf3(veth, "--bytes", "8M")
    assert veth.near.run("ethtool", "-k", veth.interface) == settings
    result = capture.stop()

    large = [record for record in result.records if record.wirelen > 1514]
    assert max(record.wirelen for record in large) > 20000
    for record in large:
        assert len(record.data) == record.wirelen == 14 + int.from_bytes(record.data[16:18], "big")
    # Up to two tags' worth past the MTU passes for a wire frame.
    assert result.stats["sources"][0]["offload_frames"] == sum(
        record.wirelen > 1522 for record in large)
    warnings = [line for line in result.stderr.splitlines() if "offload" in line]
    assert len(warnings) == 1 and re.search("GRO|GSO|TSO", warnings[0], re.I), result.stderr
    assert veth.near.run("ethtool", "-k", veth.interface) == settings


def test_full_sized_tagged_frames_are_not_taken_for_offload_frames(rcap, veth):
    veth.set_mtu(1500)
    capture = rcap.listen(veth)
    veth.send([frames.numbered(0, 1514), frames.numbered(1, 1514, tags=[100])])
    result = capture.stop()
    assert len(result.frames) == 2
    assert "offload" not in result.stderr
    assert result.stats["sources"][0]["offload_frames"] == 0
