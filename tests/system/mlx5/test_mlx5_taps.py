"""Which tap a capture gets, on each kind of host and card, and what it then sees."""

import errno

import pytest

import frames
import nicsim

ROCE_PORT = 4791
SMALL = ["--queues", 1, "-B", 4096]
ROCE_NOTICE = "only the sniff tap sees RoCE"


def actions(model):
    return {rule["action"] for rule in model.host.rules()}


def explanations(result):
    return [line for line in result.stderr.splitlines() if "using the" in line]


@pytest.mark.parametrize("args, tap", [
    ([], "sniff"), (["udp port 4791"], "sniff"), (["ether proto 0x8915"], "sniff"),
    (["udp"], "mirror"), (["not port 22"], "mirror"), (["-Q", "in"], "mirror"),
    (["--tap", "mirror"], "mirror"), (["--tap", "sniff", "udp"], "sniff")], ids=str)
def test_default_tap(rcap, model, args, tap):
    sent = frames.stream(5, dport=5000) + [frames.ethernet(0x8915, frames.payload(9), dst="ff:" * 5
                                                           + "ff")]
    capture = rcap.listen(model, *SMALL, *args)
    assert actions(model) == {{"sniff": "sniff", "mirror": "copy"}[tap]}
    assert model.promiscuity() == (tap == "mirror")
    model.send(sent)
    result = capture.stop()
    source, = result.stats["sources"]
    assert (source["tap"], source["rdma_device"], source["rdma_port"]) == (tap, "mlx5_0", 1)
    assert model.host.port()["to_host"] == len(sent) and not explanations(result)


def exchange_roce(model):
    received = frames.stream(10, dport=ROCE_PORT)
    sent = frames.stream(10, first=10, dport=ROCE_PORT, outgoing=True)
    model.send(received + frames.stream(3, first=20))
    model.host.transmit(sent)
    model.settle()
    return received + sent


def test_offloaded_rdma_is_recorded_in_both_directions(rcap, model):
    capture = rcap.listen(model, "--backend", "auto", "--queues", 2, "udp port 4791")
    exchanged = exchange_roce(model)
    result = capture.stop()
    assert result.frames == exchanged and result.stats["unmatched"] == 3
    assert result.stats["lost"]["adapter"] == 0 and ROCE_NOTICE not in result.stderr


@pytest.mark.parametrize("switches, args", [(["no-sniffer"], []), (["no-raw-qp"], []),
                                            ([], ["--tap", "mirror"])], ids=str)
def test_capture_that_cannot_see_offloaded_rdma_says_so(rcap, model, switches, args):
    model.host.set(*switches)
    capture = rcap.listen(model, "--backend", "auto", *SMALL, *args, "udp port 4791")
    exchange_roce(model)
    result = capture.stop()
    assert not result.frames and result.stderr.count(ROCE_NOTICE) == 1


def test_with_roce_off_rules_see_it(rcap, model_with):
    model = model_with("roce-off")
    capture = rcap.listen(model, *SMALL, "--tap", "mirror", "udp port 4791")
    assert exchange_roce(model)[:10] == capture.stop().frames


def test_take_keeps_just_its_packets_from_the_host_until_rcap_is_killed(rcap, model):
    taken, others = frames.stream(20, flows=4), frames.stream(7, first=20, dport=53)
    replies = frames.stream(3, first=30, outgoing=True)
    capture = rcap.listen(model, *SMALL, "--tap", "take", "udp port 5201")
    assert model.promiscuity() == 0 and "fragments of other hosts" in capture.stderr
    model.send(taken + others)
    model.send_out(replies)
    capture.wait_for_packets(len(taken + replies))
    assert (model.host.port()["trapped"], model.host.port()["to_host"]) == (20, 7)
    capture.process.kill()
    capture.process.wait()
    model.send(taken)
    assert model.host.port()["to_host"] == 27 and capture.count_on_disk() == 23


def test_take_hides_nothing_from_captures_started_before_or_after(rcap, model):
    sent = frames.stream(30, flows=4)
    captures = [rcap.listen(model, *SMALL, "--tap", tap, "udp port 5201")
                for tap in ("mirror", "take", "mirror", "sniff", "sniff")]
    model.send(sent)
    assert [capture.stop().frames for capture in captures] == [sent] * len(captures)
    assert model.host.port()["trapped"] == len(sent)


@pytest.mark.parametrize("switch, expression, said", [
    ("no-raw-qp", "udp port 5201", "raw packet QP"), ("no-sniffer", "udp[9] == 1", "cannot take")])
def test_take_never_falls_back(rcap, model, switch, expression, said):
    model.host.set(switch)
    run = rcap.spawn("-i", model.interface, "--tap", "take", "-w", "out.pcap", expression,
                     host=model.host)
    assert said in run.wait(1) and "using the" not in run.stderr


def test_take_needs_an_adapter(rcap, veth):
    run = rcap.spawn("-i", veth.interface, "--tap", "take", "-w", "out.pcap", "udp", host=veth.host)
    assert "has no RDMA device" in run.wait(1)


@pytest.mark.parametrize("args, said", [
    (["--tap", "both"], "unknown tap"), (["--tap", "sniff", "-Q", "in"], "cannot tell sent"),
    (["--tap", "take", "--backend", "kernel"], "uses none")], ids=str)
def test_impossible_taps_are_refused(rcap, veth, args, said):
    assert said in rcap.spawn("-i", veth.interface, "-w", "out.pcap", *args, host=veth.host).wait(1)


@pytest.mark.parametrize("switches, args, tap, reason", [
    (["infiniband"], ["udp"], None, "InfiniBand"),
    (["no-striding"], ["udp"], None, "no striding RQ"),
    (["no-raw-qp"], [], None, "raw packet QP"),
    (["no-dont-trap"], ["udp"], "sniff", "DONT_TRAP"),
    (["no-dont-trap"], ["-Q", "in", "udp"], None, "DONT_TRAP"),
    (["no-sniffer"], [], "mirror", "sniffer"),
    (["no-dont-trap", "no-sniffer"], ["udp"], None, "DONT_TRAP"),
], ids=str)
def test_fallback_works_takes_nothing_and_is_explained_in_a_line(rcap, model_with, switches, args,
                                                                 tap, reason):
    model, sent = model_with(*switches), frames.stream(20)
    capture = rcap.listen(model, "--backend", "auto", *SMALL, *args)
    assert len(model.host.state()["contexts"]) == bool(tap)
    model.send(sent)
    result = capture.stop()
    line, = explanations(result)
    assert reason in line and (f"the {tap} tap" if tap else "the kernel path") in line
    assert result.frames == sent and result.stats["sources"][0].get("tap") == tap
    assert model.host.port()["to_host"] == len(sent)
    if not tap:
        assert reason in rcap.spawn("-i", model.interface, "--backend", "mlx5", "-w", "forced.pcap",
                                    *args, host=model.host).wait(1)


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("args", [[], ["udp"]], ids=["sniff", "mirror"])
def test_virtual_function_says_what_it_can_see(rcap, model_with, trusted, args):
    model = model_with("vf", f"trusted={int(trusted)}")
    own, foreign = frames.numbered(0), frames.mac("02:00:00:00:00:09") + frames.numbered(1)[6:]
    capture = rcap.listen(model, *SMALL, *args)
    model.send([own, foreign])
    result = capture.stop()
    assert result.stderr.count("is a virtual function") == 1
    assert result.frames == ([own, foreign] if trusted else [own])


@pytest.mark.parametrize("options, device, port", [
    (nicsim.switches("second-port"), "mlx5_0", 2), (["--sibling", "ens0"], "mlx5_1", 1)], ids=str)
def test_second_port_is_found(rcap, model_with, options, device, port):
    model, sent = model_with(options=options), frames.stream(5)
    capture = rcap.listen(model, *SMALL, "udp")
    model.send(sent)
    result = capture.stop()
    source, = result.stats["sources"]
    assert (source["rdma_device"], source["rdma_port"], result.frames) == (device, port, sent)
    assert source["out_of_buffer"] == 0


@pytest.mark.parametrize("switches, device", [
    ([], None), (["stable-names"], None), (["lag"], "mlx5_bond_0"),
    (["lag", "stable-names"], "rocep3s0f0")], ids=str)
def test_bond_uses_the_adapter_only_under_hardware_lag(rcap, model_with, switches, device):
    model, sent = model_with(*switches, options=["--sibling", "ens0"]), frames.stream(5)
    model.add_bond("bond0", "ens0")
    model.interface = "bond0"
    capture = rcap.listen(model, "--backend", "auto", *SMALL, "udp")
    model.send(sent)
    result = capture.stop()
    assert result.frames == sent
    assert result.stats["sources"][0].get("rdma_device") == device
    assert ("without hardware LAG" in result.stderr) == (not device)


@pytest.mark.parametrize("tap", ["mirror", "sniff", "take"])
def test_vlan_device_gets_its_own_frames_without_the_tag(rcap, model, tap):
    adding = model.near.spawn("ip", "link", "add", "vlan7", "link", model.interface, "up", "type",
                              "vlan", "id", 7)
    if adding.wait():
        pytest.skip("this kernel has no VLAN devices")
    model.interface = "vlan7"
    capture = rcap.listen(model, *SMALL, "--tap", tap, "udp port 5201")
    model.send([frames.numbered(0), frames.numbered(1, tags=[7]), frames.numbered(2, tags=[8])])
    assert capture.stop().frames == [frames.numbered(1)]
    assert model.host.port()["trapped"] == (tap == "take")


@pytest.mark.parametrize("args", [["udp port 5201"], []], ids=["mirror", "sniff"])
def test_failing_each_set_up_command_gives_a_capture_or_a_reason(rcap, model, args):
    def commands():
        return [command for command in model.host.commands() if command["name"] != "close"]

    sent = frames.stream(3)
    clean = rcap.listen(model, *SMALL, *args)
    count = len(commands())
    clean.stop()
    assert count > 15
    for nth in range(1, count + 1):
        before = len(model.host.commands())
        model.host.fail("any", errno.EIO, nth)
        capture = rcap.listen(model, "--backend", "auto", *SMALL, *args)
        model.send(sent)
        result = capture.stop()
        ran = model.host.commands()[before:]
        failed, = [command for command in ran if command.get("why") == "failed on demand"]
        assert result.frames == sent, failed
        assert len(explanations(result)) <= 1, failed
        assert result.stats["sources"][0]["backend"] == "mlx5" or explanations(result), failed
        assert not any(command["left"] for command in ran if command["name"] == "close"), failed
        assert not model.host.rules() and not model.host.state()["contexts"], failed
    assert model.host.port()["trapped"] == 0


def test_table_too_small_for_the_rules_leaves_none_behind(rcap, model):
    model.host.set("table-entries=3")
    capture = rcap.listen(model, *SMALL, "port 5201")
    assert actions(model) == {"sniff"} and "is full" in capture.stderr
    capture.stop()
