"""rcap doctor on hosts unlike this one: their sysfs is made up, in a private mount namespace."""

import json
import os
import re
import subprocess

import pytest

import env
import mounts

POOL, MODES = "hugepages/hugepages-2048kB", "transparent_hugepage/enabled"
NEVER = {MODES: "always madvise [never]"}


@pytest.fixture
def finding(rcap):
    """What doctor says on a topic."""
    def find(link, topic, *args, status=0, prefix=()):
        doctor = rcap.spawn("doctor", "--json", "-i", link.interface, *args, host=link.host,
                            prefix=prefix, stdout=subprocess.PIPE)
        said = json.loads(doctor.process.communicate(timeout=env.PATIENCE_S)[0])
        doctor.wait(status)
        [found] = [found for part in (said, *said["interfaces"]) for found in part["findings"]
                   if found["topic"] == topic]
        return found

    return find


@pytest.fixture
def showing(tmp_path_factory):
    """A prefix for commands, to which a directory of sysfs holds only these files."""
    def prefix(directory, files):
        env.need_tools("unshare")
        if not os.path.isdir(directory):
            pytest.skip(f"this kernel has no {directory}")
        stand_in = tmp_path_factory.mktemp("sysfs")
        stand_in.chmod(0o755)
        for name, text in files.items():
            (stand_in / name).parent.mkdir(parents=True, exist_ok=True)
            (stand_in / name).write_text(f"{text}\n")
        return ["unshare", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"',
                "sh", stand_in, directory]

    return prefix


def reserved(total, free):
    return {f"{POOL}/nr_hugepages": total, f"{POOL}/free_hugepages": free}


@pytest.mark.parametrize("files, level, text, fix", [
    ({MODES: "always [madvise] never", **reserved(0, 0)}, "ok", "transparent", None),
    (NEVER, "warning", "there are none", f"echo madvise | sudo tee /sys/kernel/mm/{MODES}"),
    ({}, "note", "this kernel shows none", None),
], ids=["transparent", "turned-off", "absent"])
def test_huge_pages_without_a_reserve(finding, showing, veth, files, level, text, fix):
    found = finding(veth, "huge pages", prefix=showing("/sys/kernel/mm", files))
    assert (found["level"], found["fix"]) == (level, fix) and text in found["text"]


def test_huge_pages_that_it_asks_for_are_just_enough(finding, showing, veth):
    def with_reserve(total):
        others_hold = 7
        files = {**NEVER, **reserved(total, total - others_hold)}
        return finding(veth, "huge pages", prefix=showing("/sys/kernel/mm", files))

    asked = int(re.fullmatch(rf"echo (\d+) \| sudo tee /sys/kernel/mm/{POOL}/nr_hugepages",
                             with_reserve(10)["fix"])[1])
    assert [with_reserve(total)["level"] for total in (asked - 1, asked)] == ["warning", "ok"]


def test_workers_far_from_the_adapter(finding, showing, model):
    """The model is on node 0."""
    def with_near_core(core):
        files = {"node0/cpulist": core, f"node0/cpu{core}/online": 1}
        return finding(model, "NUMA", prefix=on_two + showing("/sys/devices/system/node", files))

    allowed = sorted(os.sched_getaffinity(0))
    on_two = ["taskset", "-c", ",".join(map(str, allowed[:2]))]
    found = with_near_core(allowed[-1] + 1)
    assert found["level"] == "warning" and re.search(r"node 0, and (\d) of \1 work", found["text"])
    assert found["fix"] == "taskset -cp $(cat /sys/devices/system/node/node0/cpulist) $$"
    # Left to itself, rcap would choose the highest core.
    found = with_near_core(allowed[0])
    assert found["level"] == "ok" and "every worker are on node 0" in found["text"]


def test_disk_that_is_small_full_or_read_only(finding, host, veth, workdir):
    with mounts.tmpfs(host, workdir / "small", "1m") as disk:
        output = "-w", disk / "out.pcap"
        found = finding(veth, "disk space", *output)
        assert found["level"] == "warning" and found["text"].endswith(f"MB free in {disk}")
        (disk / "ballast").write_bytes(bytes(1024 * 1024))
        assert finding(veth, "disk space", *output, status=1)["level"] == "problem"
        (disk / "ballast").unlink()

        host.run("mount", "-o", "remount,ro", disk)
        found = finding(veth, "output", *output, status=1)
        assert found["text"] == f"{disk} is on a read-only file system"
        host.run("sh", "-c", found["fix"].removeprefix("sudo "))
        assert finding(veth, "output", *output)["level"] == "ok"
