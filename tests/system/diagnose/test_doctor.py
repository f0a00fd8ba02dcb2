"""rcap doctor says what a capture would get, and its commands mend what it finds."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess

import pytest

import env
import modellink
import nicsim
import users
from users import AS_NOBODY

WITH_NET_RAW = AS_NOBODY + users.WITH_NET_RAW


class Diagnosis:
    def __init__(self, text):
        self.json = json.loads(text)
        self.interfaces = {entry["name"]: entry for entry in self.json["interfaces"]}
        self.findings = self.json["findings"] + [
            finding for entry in self.json["interfaces"] for finding in entry["findings"]]

    def __getitem__(self, topic):
        [finding] = [finding for finding in self.findings if finding["topic"] == topic]
        return finding

    def topics(self, *levels):
        return {finding["topic"] for finding in self.findings if finding["level"] in levels}


@pytest.fixture
def report(rcap, workdir):
    """Runs a copy of rcap that any user can reach."""
    env.need_root()
    env.need_tools("setpriv", "prlimit")
    program = shutil.copy(env.built("rcap"), workdir)

    def run(host, *args, status=0, prefix=()):
        doctor = rcap.spawn("doctor", *args, host=host, program=program, prefix=prefix,
                            stdout=subprocess.PIPE, text=True)
        text = doctor.process.communicate(timeout=env.PATIENCE_S)[0]
        print(text)
        assert doctor.wait(status) == ""
        return text

    return run


@pytest.fixture
def doctor(report):
    def run(link, *args, status=0, **options):
        found = Diagnosis(report(link.host, "--json", "-i", link.interface, *args, status=status,
                                 **options))
        assert found.json["works"] == (status == 0) == (not found.topics("problem"))
        return found

    return run


def apply(host, finding):
    host.run("sh", "-c", finding["fix"].removeprefix("sudo "))


@pytest.mark.parametrize("switch, words, backend, tap, why", [
    ("", "", "mlx5", "sniff", "no filter"),
    ("", "tcp port 5201", "mlx5", "mirror", "there is a filter"),
    ("", "udp port 4791", "mlx5", "sniff", "RoCE"),
    ("no-dont-trap", "tcp", "mlx5", "sniff", "DONT_TRAP"),
    ("no-sniffer", "", "mlx5", "mirror", "refuses a sniffer"),
    ("no-striding", "", "kernel", None, "no striding RQ"),
    ("infiniband", "tcp", "kernel", None, "InfiniBand"),
    ("", "--decap vxlan tcp", "mlx5", "mirror", "has inner RSS"),
    ("tunnel-offloads=0", "--decap all tcp", "mlx5", "mirror", "no inner RSS"),
    ("no-striding", "--decap all", "kernel", None, "only GRE"),
    ("vf", "tcp", "mlx5", "mirror", "virtual function"),
])
def test_it_foretells_a_capture(doctor, rcap, near, far, switch, words, backend, tap, why):
    options = nicsim.switches(*switch.split())
    with contextlib.closing(modellink.ModelLink(near, far, options)) as link:
        found = doctor(link, *words.split())
        assert not link.host.rules() and not link.host.state()["contexts"]
        [source] = rcap.listen(link, "--backend", "auto", *words.split()).stop().stats["sources"]
    entry = found.interfaces["ens1"]
    assert (entry["backend"], entry["tap"]) == (backend, tap)
    assert (source["backend"], source.get("tap")) == (backend, tap)
    assert sum(why in finding["text"] for finding in entry["findings"]) == 1


def test_it_foretells_the_tap_for_tunnels(doctor, rcap, model):
    """With no filter that depends on the number of queues, and so on the machine."""
    tap = doctor(model, "--decap", "vxlan").interfaces["ens1"]["tap"]
    assert rcap.listen(model, "--decap", "vxlan").stop().stats["sources"][0]["tap"] == tap


def test_it_reads_the_clock_as_a_capture_would_with_large_pages(doctor, model):
    def says_stamps_are_late():
        return any("as rcap gets them" in found["text"] for found in doctor(model).findings)

    model.host.set("no-clock-register")
    assert not says_stamps_are_late()
    model.host.set("no-phc")
    assert says_stamps_are_late()


def test_it_changes_nothing(doctor, rcap, model, workdir, tmp_path):
    log, mtus = tmp_path / "events", itertools.count(2000)

    def read_events():
        """All so far, which a change to lo marks the end of."""
        first = next(mtus)
        env.wait_until(lambda: model.near.ip("link", "set", "lo", "mtu", next(mtus)) or
                       any(int(mtu) > first for mtu in re.findall(r"lo:.* mtu (\d+)",
                                                                  log.read_text())), "an event")
        return log.read_text()

    model.near.ip("link", "set", "lo", "up")
    with log.open("w") as file:
        model.near.spawn("ip", "-details", "monitor", "link", stdout=file)
    read_events()
    before = sorted(workdir.iterdir())
    doctor(model, "-w", "out.pcap", "tcp")
    doctor(model, "--directory", "new/deeper")
    assert sorted(workdir.iterdir()) == before and "promiscuity 1" not in read_events()
    rcap.listen(model, "tcp").stop()
    assert "promiscuity 1" in read_events()


def test_without_privilege_it_says_what_it_could_not_check(doctor, model):
    found = doctor(model, prefix=AS_NOBODY, status=1)
    assert found.topics("problem") == {"capabilities"}
    assert re.fullmatch(r"sudo setcap cap_net_raw=ep /\S+/rcap", found["capabilities"]["fix"])
    assert found["back end"]["level"] == "not checked" and found.interfaces["ens1"]["tap"] is None
    assert found["link"]["level"] == "ok" and found.interfaces["ens1"]["locked_bytes_needed"]


@pytest.mark.parametrize("limit, backend", [(64 << 10, "kernel"), (8 << 20, "mlx5")])
def test_short_locked_memory_is_given_with_the_limit_that_is_enough(doctor, model, limit, backend):
    found = doctor(model, prefix=["prlimit", f"--memlock={limit}", *WITH_NET_RAW])
    needed = found.interfaces["ens1"]["locked_bytes_needed"]
    assert found.interfaces["ens1"]["backend"] == backend
    assert found.json["locked_bytes_allowed"] == limit < needed
    assert found["locked memory"]["level"] == "warning"
    assert found["locked memory"]["fix"] == f"sudo prlimit --pid $$ --memlock={needed}"


def test_needed_locked_memory_is_what_a_capture_pins(doctor, rcap, model):
    needed = doctor(model, "tcp").interfaces["ens1"]["locked_bytes_needed"]
    run = rcap.listen(model, "tcp")
    [context] = model.host.state()["contexts"]
    run.stop()
    assert 0.99 * needed <= context["pinned_bytes"] <= needed


def test_kernel_path_hears_nothing_of_locked_memory(doctor, veth):
    found = doctor(veth, prefix=["prlimit", "--memlock=65536", *WITH_NET_RAW])
    assert found["back end"]["level"] == "ok" and "no RDMA device" in found["back end"]["text"]
    assert "locked" not in json.dumps(found.findings)


def test_commands_mend_the_link_and_the_offloads(doctor, veth):
    env.need_tools("ethtool")
    veth.near.ip("link", "set", veth.interface, "down")
    found = doctor(veth, status=1)
    assert found.topics("problem") == {"link"} and found["offloads"]["level"] == "note"
    apply(veth.near, found["link"])
    apply(veth.near, found["offloads"])
    env.wait_until(veth.is_up, "the link")
    assert doctor(veth).topics("ok") >= {"link", "offloads"}
    veth.far.ip("link", "set", veth.far_interface, "down")
    env.wait_until(lambda: veth.near.describe(veth.interface)["operstate"] != "UP", "no carrier")
    assert doctor(veth)["link"]["level"] == "warning"


@pytest.mark.parametrize("flag, name", [("-w", "it's $new/out.pcap"), ("-w", "closed/a/out.pcap"),
                                        ("--directory", "closed/a b")])
def test_command_mends_the_output(doctor, rcap, veth, workdir, flag, name):
    (workdir / "closed").mkdir(0o755)
    found = doctor(veth, flag, workdir / name, prefix=WITH_NET_RAW, status=1)
    assert found.topics("problem") == {"output"}
    as_user = [] if found["output"]["fix"].startswith("sudo") else AS_NOBODY
    veth.near.run(*as_user, "sh", "-c", found["output"]["fix"].removeprefix("sudo "))
    assert doctor(veth, flag, workdir / name, prefix=WITH_NET_RAW)["output"]["level"] == "ok"


def test_directory_that_only_root_may_write(doctor, veth, workdir):
    closed = workdir / "closed"
    closed.mkdir(0o755)
    assert "root opens it" in doctor(veth, "-w", closed / "out.pcap")["output"]["text"]
    assert doctor(veth, "--directory", closed, prefix=WITH_NET_RAW, status=1)["output"]["fix"] == \
        f"sudo setfacl -m u:65534:rwx {closed}"
    assert "setfacl" in doctor(veth, "--directory", closed)["user"]["fix"]
    assert "staying uid 0" in doctor(veth, "--directory", closed / "new")["user"]["text"]


@pytest.mark.parametrize("known_users, sudo, owner", [
    ([], [], "rcap"), ([users.SERVICE], [], "rcap"),
    ([users.OPERATOR], [f"SUDO_UID={users.OPERATOR.uid}"], users.OPERATOR.name)],
    ids=["no-user", "service", "sudo"])
@pytest.mark.parametrize("flag, name", [("--directory", "new"), ("-w", "new/out.pcap")])
def test_recordings_are_never_given_to_nobody(report, veth, workdir, flag, name, known_users, sudo,
                                              owner):
    env.need_tools("useradd")
    (workdir / "closed").mkdir(0o755)
    prefix = [*users.only(workdir, *known_users), "env", "-u", "SUDO_UID", "-u", "SUDO_GID", *sudo]

    def examine(status):
        return Diagnosis(report(veth.host, "--json", "-i", veth.interface, flag,
                                workdir / "closed" / name, prefix=prefix, status=status))

    found = examine(status=int(flag == "-w"))
    fixes = [found[topic]["fix"] for topic in ("user", "output") if found[topic]["fix"]]
    # rcap run makes its directory for the service's user by itself.
    assert bool(fixes) != (flag == "--directory" and known_users == [users.SERVICE])
    assert not re.search("nobody|65534", " ".join(fixes))
    if fixes:
        veth.near.run(*prefix, "sh", "-c", 'sudo() { "$@"; }; ' + fixes[-1])
    found = examine(status=0)
    assert (found["user"]["level"], found["user"]["text"]) == ("ok", f"a capture runs as {owner}")


def test_files_that_would_belong_to_nobody_get_a_warning(doctor, veth, workdir):
    prefix = [*users.only(workdir), "env", "-u", "SUDO_UID"]
    found = doctor(veth, "-w", workdir / "out.pcap", prefix=prefix)["user"]
    assert found["level"] == "warning" and re.fullmatch("sudo useradd .* rcap", found["fix"])


@pytest.mark.parametrize("args, topic", [(["tcp port"], "filter"), (["-i", "none0"], "interface"),
                                         (["-w", "."], "output"), (["-w", "rcap/x"], "output")])
def test_what_would_stop_a_capture_is_a_problem(doctor, veth, args, topic):
    assert doctor(veth, *args, status=1).topics("problem") == {topic}


def test_name_that_is_not_utf8_still_gives_json(doctor, veth):
    assert "\xff" in doctor(veth, "-w", os.fsdecode(b"\xff/out.pcap"), status=1)["output"]["text"]


def test_with_no_interface_named_one_that_works_is_enough(report, model):
    text = report(model.host)
    assert {"lo", "ens1", "wire0", "This host"} <= set(text.splitlines())
    assert "$ sudo ip link set dev lo up\n" in text and "\033" not in text
    assert text.endswith("A capture would work, except on the 1 interface with a problem.\n")
    assert all(len(line) <= 80 or "$ " in line for line in text.splitlines())


def test_two_outputs_are_refused(rcap, near):
    run = rcap.spawn("doctor", "-w", "a", "--directory", "b", host=near)
    assert "name one output" in run.wait(1)
