"""The model's failures on demand, judged by its own clients."""

import contextlib
import errno
import subprocess

import pytest

import env
import frames
import nicsim
from nicsimrig import OUT_OF_BUFFER, PIPES, Rig, read_line, totals

pytestmark = pytest.mark.slow

DOWN, ACTIVE = 1, 4
DEVICE_FATAL = "local catastrophic error"
FRAME = frames.numbered(0)
FLUSHED = 5


@pytest.fixture
def rig(near, far, request):
    with contextlib.closing(Rig(near, far, getattr(request, "param", ()))) as made:
        yield made


def commands_of(rig, client):
    client.communicate(timeout=env.PATIENCE_S)
    return [command for command in rig.sim.commands()
            if command["pid"] == client.pid and command["name"] != "close"]


def test_each_command_of_a_run_can_be_failed_in_turn(rig):
    def run():
        return commands_of(rig, rig.start_client("-n", 1, stderr=subprocess.DEVNULL))

    client = rig.client("-n", 1)
    rig.blast("-n", 1)
    names = [command["name"] for command in commands_of(rig, client)]
    for nth in range(names.index("alloc_pd") + 1, names.index("create_flow") + 2):
        rig.sim.fail("any", errno.ENOMEM, nth)
        commands = run()
        assert [command["name"] for command in commands] == names[:nth]
        assert commands[-1].items() >= {"errno": errno.ENOMEM, "why": "failed on demand"}.items()
    assert rig.sim.state()["contexts"] == []


@pytest.mark.parametrize("rig", [["--fail", f"create_flow:{errno.ENOSYS}:2:2"]], indirect=True)
def test_a_named_command_fails_so_many_times_or_always(rig):
    probe = rig.probe()
    assert [probe.flow() for _ in range(4)] == [0, errno.ENOSYS, errno.ENOSYS, 0]
    rig.sim.fail("destroy_flow", errno.EIO, times=nicsim.ALWAYS)
    assert [probe.ask("unflow", 0) for _ in range(3)] == [errno.EIO] * 3
    assert len(rig.sim.rules()) == 2
    rig.sim.stop_failing()
    assert probe.ask("unflow", 0) == 0
    rig.sim.fail("get_context", errno.EIO, times=nicsim.ALWAYS)
    client = rig.start_client(stderr=subprocess.PIPE)
    assert "ibv_open_device" in client.communicate(timeout=env.PATIENCE_S)[1]


def test_a_client_gets_over_each_kind_of_error_cqe(rig):
    stream = "-n", 3000, "-s", 200, "-f", 1
    rig.sim.set_lossless()
    for syndrome in 0x01, 0x22, *nicsim.FATAL_SYNDROMES:
        is_fatal = syndrome in nicsim.FATAL_SYNDROMES
        client = rig.client(*stream)
        rig.sim.error_cqe(syndrome)
        rig.send([frames.numbered(0, 200)])
        said = [syndrome] + [FLUSHED] * 3 * is_fatal
        assert [client.stdout.readline() for _ in said] == [f"syndrome {n}\n" for n in said]
        assert not is_fatal or client.stdout.readline() == "recovered\n"
        rig.blast(*stream)
        assert totals(client)["packets"] == 3000
        queues = [queue for queue in rig.sim.queues() if queue["pid"] == client.pid]
        assert [sum(queue[key] for queue in queues) for key in ("spoiled", "resets")] == [
            1, is_fatal]


def test_each_bad_cqe_fails_the_clients_check_of_that_field(rig):
    checks = {"index": "wqe_counter", "count": "strides &&", "zero-count": "strides &&",
              "length": "length &&", "zero-length": "length &&", "wqe-id": "wqe_id",
              "opcode": "MLX5_CQE_RESP_ERR", "compressed": "0x0c"}
    for kind in nicsim.BAD_CQES:
        client = rig.client(stderr=subprocess.PIPE)
        rig.sim.bad_cqe(kind)
        rig.send([FRAME])
        assert checks[kind] in client.communicate(timeout=env.PATIENCE_S)[1], kind


def test_a_failed_cq_stays_silent(rig):
    spared, probe = rig.probe_rule(), rig.probe_rule()
    rig.sim.cq_error(rig.sim.queues()[1]["number"])
    rig.send([FRAME])
    assert (probe.ask("async"), probe.frames()) == (["CQ error"], [])
    assert (spared.ask("async"), spared.frames()) == ([], [FRAME])


def test_a_failed_wq_works_again_after_a_reset_that_names_its_state(rig):
    probe = rig.probe_rule()
    assert probe.ask("restart", 0, 1) == errno.EINVAL
    rig.sim.wq_fatal()
    rig.send([FRAME])
    assert (probe.ask("async"), probe.frames()) == (["WQ fatal"], [])
    assert [probe.ask("restart", 0, failed) for failed in (0, 1)] == [errno.EINVAL, 0]
    rig.send([FRAME])
    assert probe.frames() == [FRAME]
    rig.sim.wq_fatal()
    assert [probe.ask(verb, 0) for verb in ("unflow", "unqp", "unwq")] == [0, 0, 0]
    assert probe.ask("async") == []


def test_objects_survive_the_loss_of_the_link(rig):
    probe = rig.probe_rule()
    for is_up, event, state in (False, "port error", DOWN), (True, "port active", ACTIVE):
        rig.sim.set_link(is_up)
        rig.send([FRAME])
        assert (probe.ask("async"), probe.ask("port", 1)[0]) == ([event], state)
        assert probe.frames() == [FRAME] * is_up
        assert ("LOWER_UP" in rig.near.describe("ens1")["flags"]) == is_up


def test_a_firmware_reset_kills_contexts_and_keeps_the_interface(rig):
    index = rig.near.describe("ens1")["ifindex"]
    probe = rig.probe_rule()
    assert probe.flow(priority=1) == 0
    rig.sim.fail_firmware()
    rig.send([FRAME])
    assert (probe.ask("async"), probe.frames(), rig.count_received()) == ([DEVICE_FATAL], [], 0)
    assert [probe.flow(), probe.ask("unflow", 0)] == [errno.EIO, 0]
    rig.sim.plug()
    assert (probe.ask("unflow", 1), rig.sim.rules()) == (errno.EIO, [])
    fresh = rig.probe_rule()
    rig.send([FRAME])
    assert (fresh.frames(), probe.frames(), rig.count_received()) == ([FRAME], [], 1)
    assert rig.near.describe("ens1")["ifindex"] == index


@pytest.mark.parametrize("rig", [[], nicsim.switches("vf", "second-port")], indirect=True)
def test_a_running_program_sees_the_device_go_and_return(rig):
    def present():
        print("echo $(ls -d /sys/class/net/ens1/device/infiniband/mlx5_0 /sys/class/net/ens1",
              OUT_OF_BUFFER, "/dev/infiniband/uverbs0 /sys/class/infiniband_verbs/uverbs0",
              "2>/dev/null | wc -l)", file=shell.stdin)
        return int(read_line(shell))

    shell = rig.sim.spawn("sh", **PIPES)
    args = ["-p", int(rig.sim.run("cat", "/sys/class/net/ens1/dev_port")) + 1]
    for _ in range(2):
        probe = rig.probe_rule(args=args)
        rig.send([FRAME])
        assert (present(), probe.frames()) == (5, [FRAME])
        rig.sim.unplug()
        rig.send([FRAME])
        assert (present(), probe.ask("async"), rig.sim.rules()) == (0, [DEVICE_FATAL], [])
        assert "ens1" not in rig.near.ip("link")
        rig.plug()
        assert [probe.ask("unflow", 0), probe.frames()] == [errno.EIO, []]
    assert present() == 5


def test_a_shared_rule_stops_counting_when_one_counter_leaves(rig):
    stays, leaves = (rig.probe_rule(flags=0, counted=True) for _ in range(2))
    rig.send([FRAME])
    assert leaves.ask("unflow", 0) == 0
    rig.send([FRAME])
    assert (len(stays.frames()), stays.ask("count")[0]) == (2, 1)
