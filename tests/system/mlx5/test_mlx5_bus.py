"""What rcap asks of the adapter's writes across PCIe, and where its CQs lie."""

import os
import platform

import pytest

import env
import frames

# Every place in a cache line at which a frame can end.
SENT = [frames.numbered(size, size) for size in range(60, 200)]


def has_haswell_or_broadwell():
    with open("/proc/cpuinfo") as lines:
        cpu = dict(map(str.strip, line.split(":", 1)) for line in lines if ":" in line)
    return (cpu.get("vendor_id"), cpu.get("cpu family")) == ("GenuineIntel", "6") and int(
        cpu["model"]) in (0x3c, 0x3d, 0x3f, 0x45, 0x46, 0x47, 0x4f, 0x56)


def check_capture(capture, model, relaxed_ordering, end_padding):
    """The frames are whole, and the model and the statistics both show these settings."""
    model.send(SENT)
    result = capture.stop()
    assert result.frames == SENT
    for seen in *model.host.queues(), result.stats["sources"][0]:
        assert (seen["relaxed_ordering"], seen["end_padding"]) == (relaxed_ordering, end_padding)
    assert not [command for command in model.host.commands() if "errno" in command]


@pytest.mark.parametrize("flags, relaxed_ordering, end_padding", [
    ([], True, True), (["--no-relaxed-ordering"], False, True),
    (["--no-end-padding"], True, False)])
def test_both_are_on_unless_a_flag_turns_one_off(rcap, model, flags, relaxed_ordering, end_padding):
    capture = rcap.listen(model, "--queues", 1, *flags, "udp")
    check_capture(capture, model, relaxed_ordering and not has_haswell_or_broadwell(), end_padding)
    assert not model.host.queues()[0]["compression"] and "CQE" not in capture.stderr


def test_card_without_end_padding_is_not_asked_for_it(rcap, model):
    model.host.set("no-end-padding")
    capture = rcap.listen(model, "--queues", 1, "--no-relaxed-ordering", "udp")
    check_capture(capture, model, False, False)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
def test_haswell_gets_no_relaxed_ordering(rcap, model):
    """Valgrind shows its program a Haswell wherever the real processor has AVX2."""
    env.need_tools("valgrind")
    with open("/proc/cpuinfo") as cpuinfo:
        if "avx2" not in cpuinfo.read():
            pytest.skip("needs AVX2")
    capture = rcap.listen(model, "--queues", 1, "udp", prefix=["valgrind", "-q", "--tool=none"])
    check_capture(capture, model, False, True)


def test_rules_words_set_all_three_and_a_reload_cannot_change_them(rcap, model):
    def write(words):
        (rcap.directory / "rcap.rules").write_text(
            f"interface ens1 queues 1 backend mlx5 {words}\ncount all: udp\n")

    control = ["--control", rcap.directory / "control"]
    write("relaxed-ordering off end-padding off cqe-compression")
    rcap.spawn("run", "rcap.rules", *control, host=model.host).wait_for_text("listening on")
    model.send(SENT)
    queue, = model.host.queues()
    assert (queue["relaxed_ordering"], queue["end_padding"], queue["compression"]) == (
        False, False, True)
    write("relaxed-ordering off end-padding off")
    assert "restart" in rcap.spawn("reload", *control).wait(1)


@pytest.mark.skipif(not os.path.exists("/proc/self/numa_maps"), reason="needs a kernel with NUMA")
def test_cqs_are_made_on_the_cards_node_and_later_memory_is_not(rcap, model):
    capture = rcap.listen(model, "--queues", 2, "udp")
    assert [queue["cq_node"] for queue in model.host.queues()] == [0, 0]
    with open(f"/proc/{capture.pid}/numa_maps") as maps:
        assert maps.readline().split()[1] == "default"
    capture.stop()
