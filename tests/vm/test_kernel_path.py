"""The kernel path and its memory, on the distribution's kernel."""

import re
import signal

import pytest

import env
import net
import wiring


@pytest.fixture(autouse=True)
def cable(guest):
    wiring.add_cable(guest)


def assert_perfect(capture, *stream):
    net.Host().run(env.built("tests/tools/pcapcheck"), *stream, *capture.paths())


def test_four_queues_make_one_whole_file(rcap, guest):
    stream = "-n", 20000, "-s", "imix", "-f", 16
    capture = wiring.listen(rcap, "near0", "--queues", 4, "udp port 5201")
    wiring.blast(guest, *stream)
    capture.stop()
    assert_perfect(capture, *stream)


def test_queues_share_the_flows(rcap, guest):
    stream = "-n", 2000, "-f", 128
    capture = wiring.listen(rcap, "near0", "--queues", 4, "--per-queue", "udp port 5201")
    wiring.blast(guest, *stream)
    assert [bool(file.records) for file in capture.stop().files] == [True] * 4
    assert_perfect(capture, *stream)


@pytest.mark.parametrize("queues", [1, 4])
def test_stop_with_every_frame_still_in_the_ring_loses_nothing(rcap, guest, queues):
    stream = "-n", 500, "-f", 16
    capture = wiring.listen(rcap, "near0", "--queues", queues, "udp port 5201")
    capture.signal(signal.SIGSTOP)
    wiring.blast(guest, *stream)
    guest.sh(f"kill -TERM {capture.pid}; kill -CONT {capture.pid}")
    capture.finish()
    assert_perfect(capture, *stream)


def test_overflow_is_counted(rcap, guest):
    capture = wiring.listen(rcap, "near0", "-B", 2048, "--queues", 1, "udp port 5201")
    capture.signal(signal.SIGSTOP)
    wiring.blast(guest, "-n", 5000, "-s", 1000)
    capture.resume()
    result = capture.stop(lossless=False)
    assert 0 < result.stats["lost"]["kernel"] == 5000 - result.captured < 5000


@pytest.mark.parametrize("reserved, least_mib, most_mib", [(1, 0, 0), (128, 2, 192)])
def test_huge_pages_are_used_when_there_are_enough(rcap, guest, reserved, least_mib, most_mib):
    """The pool of 192 MiB is mapped whole from them or not at all. Only touched pages show."""
    stream = "-n", 2000, "-s", 1000
    try:
        assert guest.run("sysctl", "-n", "-w", f"vm.nr_hugepages={reserved}") == f"{reserved}\n"
        capture = wiring.listen(rcap, "near0", "--queues", 1, "udp port 5201")
        wiring.blast(guest, *stream)
        capture.wait_for_packets(2000)
        status = guest.run("cat", f"/proc/{capture.pid}/status")
        capture.stop()
        free = guest.run("cat", "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
    finally:
        guest.run("sysctl", "vm.nr_hugepages=0")
    assert_perfect(capture, *stream)
    used_kib = int(re.search(r"HugetlbPages:\s*(\d+) kB", status)[1])
    assert least_mib * 1024 <= used_kib <= most_mib * 1024
    assert int(free) == reserved
