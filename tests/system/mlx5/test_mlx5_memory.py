"""How much memory the rings and their CQs lock, and what rcap does when it may lock less."""

import re

import pytest

import env
import frames

MIB = 1 << 20


def with_locked_memory(limit):
    env.need_tools("prlimit", "setpriv")
    return ["prlimit", f"--memlock={limit}", "setpriv", "--bounding-set", "-ipc_lock,-sys_resource"]


def ring_bytes(queue):
    return queue["wqes"] * queue["strides"] * queue["stride_bytes"]


@pytest.mark.parametrize("queues, tap, ring_mib", [
    (2, "mirror", 32), (3, "mirror", 16), (4, "mirror", 16), (6, "sniff", 8),
    pytest.param(64, "mirror", 1, marks=pytest.mark.slow)])
def test_default_rings_and_cqs_lock_at_most_128_mib(rcap, model, queues, tap, ring_mib):
    capture = rcap.listen(model, "--queues", queues, "--tap", tap, "udp")
    assert [ring_bytes(queue) for queue in model.host.queues()] == [ring_mib * MIB] * queues
    assert model.host.state()["contexts"][0]["pinned_bytes"] < 129 * MIB
    assert "short" not in capture.stop().stderr


@pytest.mark.parametrize("limit", [0, 65536])
def test_short_locked_memory_is_named_with_both_figures(rcap, model, limit):
    run = rcap.spawn("-i", model.interface, "--backend", "mlx5", "--queues", 1, "-w", "out.pcap",
                     "udp", host=model.host, prefix=with_locked_memory(limit))
    stderr = run.wait(1)
    needed = re.search(rf"need (\d+) bytes of locked memory.* allows {limit}\b", stderr)
    assert needed and 64 * MIB < int(needed[1]) < 65 * MIB and "ulimit -l" in stderr, stderr


@pytest.mark.parametrize("size, queues, limit_mib, ring_mib, stride_bytes", [
    (["-B", 6144], 1, 6, 4, 256), ([], 2, 5, 1, 64), ([], 4, 8, 1, 256),
], ids=["a given size stays", "the default shrinks", "both"])
def test_rings_fit_locked_memory_by_longer_strides_or_by_shrinking(
        rcap, model, size, queues, limit_mib, ring_mib, stride_bytes):
    sent = frames.stream(10)
    capture = rcap.listen(model, "--queues", queues, *size, "udp",
                          prefix=with_locked_memory(limit_mib * MIB))
    assert (f"each ring has only {ring_mib} MiB in {ring_mib * MIB // stride_bytes} strides"
            in capture.stderr)
    assert {(ring_bytes(queue), queue["stride_bytes"]) for queue in model.host.queues()} == {
        (ring_mib * MIB, stride_bytes)}
    model.send(sent)
    assert capture.stop().frames == sent


def test_given_size_does_not_shrink(rcap, model):
    run = rcap.spawn("-i", model.interface, "--backend", "mlx5", "--queues", 1, "-B", 6144, "-w",
                     "out.pcap", host=model.host, prefix=with_locked_memory(4 * MIB))
    assert "bytes of locked memory" in run.wait(1)


def test_card_with_no_short_strides_gets_its_shortest(rcap, model):
    sent = frames.stream(10)
    model.host.set("log-stride-min=9")
    capture = rcap.listen(model, "--queues", 1, "udp")
    assert model.host.queues()[0]["stride_bytes"] == 512
    model.send(sent)
    assert capture.stop().frames == sent


def test_auto_falls_back_and_leaves_nothing_in_the_adapter(rcap, model):
    sent = frames.stream(10)
    before = model.promiscuity()
    capture = rcap.listen(model, "--backend", "auto", "udp", prefix=with_locked_memory(65536))
    assert "locked memory" in capture.stderr
    assert not model.host.state()["contexts"]
    assert model.promiscuity() == before + 1
    model.send(sent)
    result = capture.stop()
    assert (result.stats["sources"][0]["backend"], result.frames) == ("kernel", sent)
