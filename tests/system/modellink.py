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

    def settle(self):
        self.host.settle()

    def close(self):
        self.host.close()
