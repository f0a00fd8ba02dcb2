"""A Link whose near end is the model adapter."""

import env
import frames
import launcher
import net


class ModelLink(net.Link):
    """far0, a veth pair to `wire`, then nicsim and ens1. `options` are nicsim's."""

    backend = "mlx5"
    wire = "wire0"

    def __init__(self, near, far, options=(), mtu=9004):
        super().__init__(near, far, self.wire, mtu)
        self.interface = "ens1"
        self.host = launcher.Launcher(near, [env.built("nicsim"), "--netdev", self.interface,
                                             "--wire", self.wire, *options, "--"])
        near.ip("link", "set", self.interface, "mtu", mtu, "address", frames.NEAR_MAC, "up")
        env.wait_until(self.is_up, "the model's link to come up")

    def send(self, packets):
        """Waits for the host to get them, so it is not for frames that the adapter keeps."""
        packets = list(packets)
        with self.delivering(len(packets)):
            super().send(packets)

    def close(self):
        assert self.host.close() == 0, "nicsim found a fault"
