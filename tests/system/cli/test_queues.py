"""Several workers: where they run, and how their packets come together."""

import os
import time

import pytest

import frames
import pcapfile

CPUS = sorted(os.sched_getaffinity(0))


def converse(link, count, flows):
    """Sends requests and their replies, and returns them by number."""
    sent = []
    for first in range(0, count, 2 * flows):
        requests = frames.stream(flows, 100, first=first, flows=flows)
        replies = frames.stream(flows, 100, first=first + flows, flows=flows, outgoing=True)
        link.send(requests)
        link.send_out(replies)
        sent += requests + replies
    return sent


def flow_of(frame):
    return frames.number_of(frame) % 64


def workers(run):
    """The CPUs that each worker may use, in the workers' order."""
    found = {thread["Name"]: os.sched_getaffinity(int(thread["Pid"])) for thread in run.threads()
             if thread["Name"].startswith("rcap-worker-")}
    return [found[f"rcap-worker-{i}"] for i in range(len(found))]


@pytest.mark.pipeline
def test_two_way_flows_on_four_queues_make_one_file_in_time_order(rcap, link):
    capture = rcap.listen(link, "--queues", 4, "udp port 5201")
    sent = converse(link, 2560, flows=64)
    result = capture.stop()
    times_ns = result.files[0].times_ns
    assert times_ns == sorted(times_ns)
    assert sorted(result.frames, key=frames.number_of) == sent
    # Each reply was sent after its request had arrived.
    assert sorted(result.frames, key=flow_of) == sorted(sent, key=flow_of)


@pytest.mark.pipeline
def test_idle_queues_do_not_hold_up_the_file(rcap, link):
    capture = rcap.listen(link, "--queues", 4, "udp port 5201")
    sent = []
    for _ in range(2):
        burst = frames.stream(500, first=len(sent))
        link.send(burst)
        sent += burst
        capture.wait_for_packets(len(sent))
        assert pcapfile.read(capture.path, growing=True).frames == sent
    assert capture.stop().frames == sent


@pytest.mark.pipeline
def test_per_queue_files_share_the_flows_and_keep_each_together(rcap, link, workdir):
    capture = rcap.listen(link, "--queues", 4, "--per-queue", "udp port 5201",
                          path=workdir / "name.pcap")
    # Both halves of each flow arrive, as they do from a tap.
    sent = [frames.numbered(number, src=f"198.51.100.{number % 64}", sport=40000 + number % 64 * 7,
                            outgoing=number % 128 >= 64) for number in range(512)]
    link.send(sent)
    result = capture.stop()

    assert sorted(path.name for path in workdir.glob("*.pcap")) == [
        f"name-q{i}.pcap" for i in range(4)]
    assert sorted(result.frames, key=frames.number_of) == sent
    flows = [set(map(flow_of, file.frames)) for file in result.files]
    assert all(flows), "a queue got nothing"
    assert sum(map(len, flows)) == 64, "a flow was split between queues"


def test_stamps_are_utc_in_both_directions(rcap, link):
    capture = rcap.listen(link, "udp port 5201")
    before_ns = time.time_ns()
    converse(link, 2, flows=1)
    after_ns = time.time_ns()
    request_ns, reply_ns = capture.stop().files[0].times_ns
    # An adapter's clock is compared with the system's, which leaves a small error.
    error_ns = 0 if link.backend == "kernel" else 10**6
    assert before_ns - error_ns <= request_ns < reply_ns <= after_ns


@pytest.mark.parametrize("queues", [1, 2, 5])
def test_each_worker_is_pinned_to_one_core(rcap, link, queues):
    capture = rcap.listen(link, "--queues", queues, "udp")
    pinned = workers(capture)
    capture.stop()
    assert [len(cpus) for cpus in pinned] == [1] * queues
    assert len(set.union(*pinned)) == min(queues, len(CPUS))


def test_cpus_gives_a_worker_to_each_core_listed(rcap, veth):
    for cpus in CPUS[-1:], CPUS[:2]:
        capture = rcap.listen(veth, "--cpus", ",".join(map(str, cpus)))
        assert workers(capture) == [{cpu} for cpu in cpus]
        capture.stop()


def test_queues_share_the_cores_listed(rcap, veth):
    capture = rcap.listen(veth, "--queues", 3, "--cpus", CPUS[-1])
    assert workers(capture) == [{CPUS[-1]}] * 3
    capture.stop()


def test_default_cores_stay_within_the_affinity_mask(rcap, veth):
    capture = rcap.listen(veth, prefix=["taskset", "--cpu-list", CPUS[-1]])
    assert workers(capture) == [{CPUS[-1]}]
    capture.stop()
