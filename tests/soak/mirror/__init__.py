"""The soak of a mirror: every stage at once, from the tunnels to the fleet's servers."""
