"""rcap doctor on the card under an interface: its PCIe link, pause frames and MTU."""

import contextlib
import json
import subprocess

import pytest

import env
import frames
import modellink
import nicsim

TOPICS = {"PCIe link", "PCIe load", "pause frames", "MTU"}
ROOT_PORT, SWITCH, FUNCTION = "0000:00:02.0", "0000:01:00.0", "0000:03:00.0"
SLOT = f"pci0000:00/{ROOT_PORT}/{SWITCH}/0000:02:08.0"
CARD = f"{SLOT}/{FUNCTION}"


@pytest.fixture
def doctor(rcap):
    """The findings on the card, by topic."""
    def run(link, *args, interface=None, prefix=()):
        run = rcap.spawn("doctor", "--json", "-i", interface or link.interface, *args,
                         host=link.host, prefix=prefix, stdout=subprocess.PIPE)
        [said] = json.loads(run.process.communicate(timeout=env.PATIENCE_S)[0])["interfaces"]
        run.wait(0)
        return {found["topic"]: found for found in said["findings"] if found["topic"] in TOPICS}

    return run


@pytest.fixture
def card(near, far):
    env.need_tools("ethtool")
    with contextlib.ExitStack() as stack:
        def make(*switches, gbit=100):
            link = stack.enter_context(contextlib.closing(
                modellink.ModelLink(near, far, nicsim.switches(*switches), mtu=1500)))
            near.run("ethtool", "-s", "ens1", "speed", 1000 * gbit, "duplex", "full")
            return link

        yield make


def says(finding, level, *texts):
    assert finding["level"] == level and all(text in finding["text"] for text in texts), finding


@pytest.mark.parametrize("switches, level, text", [
    ("slot-generation=4", "ok", "8 GT/s x16 (126 Gb/s), the most"),
    ("slot-generation=2", "warning", f"5 GT/s x16 (64 Gb/s) at {FUNCTION}, and the card can do 8"),
    ("slot-lanes=4 vf", "warning", f"8 GT/s x4 (32 Gb/s) at {FUNCTION}"),
    ("slot-lanes=8 sf", "warning", f"8 GT/s x8 (63 Gb/s) at {FUNCTION}"),
    ("vf no-physfn", "not checked", "unknown"),
])
def test_pcie_link_is_held_against_the_cards_best(doctor, card, switches, level, text):
    says(doctor(card(*switches.split()))["PCIe link"], level, text)


@pytest.mark.parametrize("switches, gbit, level, texts", [
    ("", 50, "ok", ["50 Gb/s on 1 port needs 115 Gb/s with a copy each", "carries 126"]),
    ("", 100, "warning", ["needs 230 Gb/s", "--tap take"]),
    ("no-striding", 100, "ok", ["needs 115 Gb/s, and"]),  # the kernel path shares the host's copy
    ("no-striding slot-lanes=8", 100, "warning", ["carries 63", "faster slot"]),
    ("vf no-physfn", 100, "not checked", ["bus is unknown"]),
])
def test_pcie_load_counts_the_taps_copies(doctor, card, switches, gbit, level, texts):
    says(doctor(card(*switches.split(), gbit=gbit), "tcp")["PCIe load"], level, *texts)


def test_pause_frames_get_a_warning_with_their_count(doctor, card):
    link = card()
    link.host.ask("lose", "discards", 3)
    link.send(frames.stream(3))
    found = doctor(link)["pause frames"]
    says(found, "warning", "it has sent 3")
    assert found["fix"] == "sudo ethtool -A ens1 tx off"
    link.host.set("tx-pause=0")
    says(doctor(link)["pause frames"], "ok")


def test_command_lets_oversize_frames_in(doctor, card):
    link = card()
    says(doctor(link)["MTU"], "ok", "over 1518 bytes (it has dropped 0)")
    link.far.ip("link", "set", link.far_interface, "mtu", 9000)
    link.send(frames.stream(2, 1519) + frames.stream(1, 1514))
    found = doctor(link)["MTU"]
    says(found, "warning", "it has dropped 2")
    link.host.run(*found["fix"].split()[1:])
    link.settle()
    link.send(frames.stream(2, 9000))
    found = doctor(link)["MTU"]
    says(found, "warning", "it has dropped 2", "can go no higher")
    assert not found["fix"]


def test_what_a_virtual_function_hides_is_unknown(doctor, card):
    found = doctor(card("vf"))
    says(found["MTU"], "not checked", "unknown")
    says(found["pause frames"], "warning", "unknown", "on the physical function")
    assert not found["pause frames"]["fix"]


def test_bond_gets_the_findings_of_its_member(doctor, card):
    link = card("slot-lanes=8")
    link.add_bond("bond0")
    found = doctor(link, interface="bond0")
    assert set(found) == TOPICS and all(one["text"].startswith("ens1: ") for one in found.values())
    assert found["pause frames"]["fix"] == "sudo ethtool -A ens1 tx off"


def test_interface_with_no_card_gets_none(doctor, veth):
    assert not doctor(veth)


def pcie(path, speed="16.0 GT/s PCIe", width=16):
    return {f"{path}/current_link_speed": speed, f"{path}/current_link_width": width,
            f"{path}/max_link_speed": "16.0 GT/s PCIe", f"{path}/max_link_width": 16}


def port(function, name, gbit, **files):
    files = {"speed": 1000 * gbit, "carrier": 1, "dev_port": 0, **files}
    return {f"{SLOT}/{function}/net/{name}/{file}": text for file, text in files.items()}


@pytest.fixture
def other_card(doctor, veth, tmp_path_factory):
    """The findings on a veth that a made-up sysfs puts on a card behind a PCIe switch."""
    def run(files, device=CARD):
        env.need_tools("unshare")
        root = tmp_path_factory.mktemp("sysfs")
        root.chmod(0o755)
        for name, text in {**pcie(CARD), **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        (root / veth.interface).mkdir()
        (root / veth.interface / "device").symlink_to(f"../{device}")
        return doctor(veth, prefix=["unshare", "--mount", "sh", "-c",
                                    'mount --bind "$0" /sys/class/net && exec "$@"', root])

    return run


def test_slowest_bridge_counts(other_card):
    found = other_card({**pcie(f"pci0000:00/{ROOT_PORT}", "8 GT/s", 16),
                        **pcie(f"pci0000:00/{ROOT_PORT}/{SWITCH}", "32.0 GT/s PCIe", 2),
                        **pcie(SLOT, "Unknown", 255), **port(FUNCTION, "eth0", 100)})
    says(found["PCIe link"], "warning", f"32 GT/s x2 (63 Gb/s) at the bridge {SWITCH}", "(252 Gb")
    says(found["PCIe load"], "warning", "needs 115 Gb/s, and the bus carries 63")
    says(found["pause frames"], "not checked", "unknown")


def test_each_port_of_the_card_counts_once(other_card):
    found = other_card({
        **port(FUNCTION, "eth0", 100), **port(FUNCTION, "eth0.8001", 100),
        **port(FUNCTION, "eth1", 25, dev_port=1),
        **port(FUNCTION, "rep0", 100, dev_port=2, phys_port_name="pf0vf0"),
        **port("0000:03:00.1", "eth2", 100),
        **port("0000:03:00.2", "unplugged", 100, carrier=0),
        **port("0000:03:00.3", "vf0", 100), f"{SLOT}/0000:03:00.3/physfn": "",
        **port("0000:03:01.0", "neighbour", 100)})
    says(found["PCIe link"], "ok")
    says(found["PCIe load"], "warning", "225 Gb/s on 3 ports needs 259 Gb/s")


def test_port_of_unknown_speed_is_not_a_pass(other_card):
    says(other_card(port(FUNCTION, "eth0", 0, speed=-1))["PCIe load"], "not checked", "unknown")


def test_usb_adapter_is_not_taken_for_its_controller(other_card):
    device = f"{CARD}/usb2/2-1/2-1:1.0"
    assert not other_card({f"{device}/uevent": ""}, device)
