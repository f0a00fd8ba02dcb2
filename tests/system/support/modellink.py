"""A Link whose near end is the model adapter."""

import env
import frames
import net
import nicsim


class ModelLink(net.Link):
    """far0, a veth pair to `wire`, then nicsim and ens1. `host` is the NicSim, run with options."""

    backend = "mlx5"
    wire = "wire0"

    def __init__(self, near, far, options=(), mtu=9004):
        super().__init__(near, far, self.wire, mtu)
        self.interface = "ens1"
        self.host = nicsim.NicSim(near, self.wire, self.interface, options)
        self.mtu = mtu
        self.bring_up()

    def bring_up(self):
        self.near.ip("link", "set", self.interface, "mtu", self.mtu, "address", frames.NEAR_MAC,
                     "up")
        env.wait_until(self.is_up, "the model's link to come up")

    def plug(self):
        """Brings the adapter back, and sets its interface up as a network manager would."""
        self.host.plug()
        self.bring_up()

    def add_bond(self, name, *other_members):
        """A bridge over ens1, which sysfs shows as a bond. It needs no bonding driver."""
        self.near.ip("link", "add", name, "address", frames.NEAR_MAC, "up", "type", "bridge",
                     "mcast_snooping", 0)
        for member in self.interface, *other_members:
            self.near.ip("link", "set", member, "master", name)
        self.host.ask("bond", name)

    def settle(self):
        self.host.settle()

    def close(self):
        self.host.close()
