"""Networks inside the guest, and traffic for them. The other end is in the namespace `far`."""

import itertools
import json
from collections import Counter

import env
import frames
import wireshark

NEAR, FAR = frames.NEAR_IP[4], frames.FAR_IP[4]
IN_FAR = ("ip", "netns", "exec", "far")
ECHO_REPLY, ECHO_REQUEST = "0", "8"
PINGS = "icmp and len < 500"


def prepare(guest):
    # rxe and siw ask for their checksums by name, which no module dependency shows.
    guest.sh("""
        echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
        modprobe -a crc32_generic crc32c_generic veth 8021q tun rdma_ucm rdma_rxe siw
        modprobe bonding max_bonds=0
        ip netns add far
        ip netns exec far sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'""")


def clear(guest):
    """RDMA devices go with their interfaces, and the ends in `far` with their peers."""
    guest.sh("""
        for path in /sys/class/net/*; do
            [ "${path##*/}" = lo ] || [ ! -d "$path" ] || ip link delete "${path##*/}"
        done
        ip -n far link delete bridge0 2>/dev/null || true""")


def listen(rcap, interface, *args, **options):
    """A Capture, once it is listening."""
    capture = rcap.capture(rcap.host, "-i", interface, *args, **options)
    capture.wait_for_text(f"listening on {interface}, link-type ")
    return capture


def notices(stderr):
    """The lines before `listening on`."""
    return list(itertools.takewhile(lambda line: "listening on " not in line, stderr.splitlines()))


def add_cable(guest, near="near0", far="far0"):
    guest.sh(f"ip link add {near} up type veth peer name {far} netns far\n"
             f"ip -n far link set {far} up")


def add_addresses(guest, near, far, prefix="192.0.2"):
    guest.sh(f"ip address add {prefix}.1/24 dev {near}\n"
             f"ip -n far address add {prefix}.2/24 dev {far}")


def add_vlan(guest, near, vlan_id, prefix):
    """Makes NEAR.ID and far0.ID, with addresses."""
    guest.sh(f"ip link add link {near} name {near}.{vlan_id} up type vlan id {vlan_id}\n"
             f"ip -n far link add link far0 name far0.{vlan_id} up type vlan id {vlan_id}")
    add_addresses(guest, f"{near}.{vlan_id}", f"far0.{vlan_id}", prefix)


def add_bond(guest, *members):
    """Makes bond0, active-backup on its first member, cabled to bridge0 through far0, far1..."""
    guest.sh(f"""
        ip link add bond0 type bond mode active-backup miimon 50
        ip -n far link add bridge0 up type bridge mcast_snooping 0
        number=0
        for member in {' '.join(members)}; do
            ip link set $member down
            ip link set $member master bond0
            ip -n far link set far$number master bridge0
            number=$((number + 1))
        done
        ip link set bond0 up""")
    wait_for_active(guest, members[0])
    add_addresses(guest, "bond0", "bridge0")
    wait_for_path(guest)


def wait_for_active(guest, member):
    guest.sh_until(f"grep -qx {member} /sys/class/net/bond0/bonding/active_slave")


def wait_for_path(guest):
    """With pings of a size that PINGS leaves out."""
    guest.sh_until(f"ping -q -c 1 -W 0.2 -s 500 {FAR}")


def ping(guest, count, address=FAR, *options):
    """Fails unless the host got every reply."""
    # All go out at once, and the interval is then how long ping waits for the replies.
    assert f" {count} received" in guest.run("ping", "-q", "-c", count, "-l", count, "-i", 20,
                                             *options, address)


def echoes(count, vlan_id=""):
    """What pings_in() gives for one ping()."""
    return Counter((kind, str(number), str(vlan_id)) for number in range(1, count + 1)
                   for kind in (ECHO_REQUEST, ECHO_REPLY))


def pings_in(path):
    return Counter(wireshark.fields(path, "icmp.type", "icmp.seq", "vlan.id"))


def blast(guest, *stream):
    """Sends pktblast's stream from far0."""
    guest.run(*IN_FAR, env.built("tests/tools/pktblast"), "-i", "far0", "-m", "packet", *stream)


def add_rdma_pair(guest, kind):
    """Makes KIND0 on near0 and KIND1 on far0, both in the first namespace, as rxe needs.

    Policy routing sends traffic between the two local addresses over the pair, and not over lo.
    """
    guest.sh(f"""
        ip link add near0 address {frames.NEAR_MAC} up type veth \\
            peer name far0 address {frames.FAR_MAC}
        ip link set far0 up
        ip address add {NEAR}/24 dev near0
        ip address add {FAR}/24 dev far0
        echo 1 >/proc/sys/net/ipv4/conf/near0/accept_local
        echo 1 >/proc/sys/net/ipv4/conf/far0/accept_local
        ip route add {FAR} dev near0 table 10
        ip route add {NEAR} dev far0 table 11
        ip rule show pref 100 | grep -q . || ip -batch - <<END
            rule add pref 10 iif near0 lookup local
            rule add pref 10 iif far0 lookup local
            rule add pref 20 from {NEAR} to {FAR} lookup 10
            rule add pref 21 from {FAR} to {NEAR} lookup 11
            rule add pref 100 lookup local
            rule delete pref 0\nEND
        rdma link add {kind}0 type {kind} netdev near0
        rdma link add {kind}1 type {kind} netdev far0""")


def rping(guest, rounds):
    """From NEAR to FAR. Each round has one RDMA read and one write, whose data is verified."""
    server = guest.spawn("rping", "-s", "-a", FAR, "-V", "-C", rounds)
    guest.sh_until("rdma resource show cm_id | grep -q LISTEN")
    guest.run("rping", "-c", "-I", NEAR, "-a", FAR, "-V", "-C", rounds)
    server.finish()


def rdma_counters(guest, device):
    return json.loads(guest.run("rdma", "-j", "statistic", "show", "link", f"{device}/1"))[0]
