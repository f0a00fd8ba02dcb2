"""A real terminal emulator, whose screen a test can read."""

import os
import re
import shlex

import env

PROMPT = "ready>"


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, host, directory, columns):
        self.host, self.socket = host, directory / "tmux"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", columns, "-y", 24, "-c", directory,
                  "env", f"PS1={PROMPT} ", f"PATH={env.BUILD}:{os.environ['PATH']}", "sh")
        self.wait_for(PROMPT)

    def tmux(self, *args):
        return self.host.run("tmux", "-S", self.socket, *args)

    def type(self, *argv):
        self.tmux("send-keys", shlex.join(map(str, argv)), "Enter")

    def wait_for(self, pattern):
        """The lines on the screen, once it shows the pattern."""
        def look():
            screen = self.tmux("capture-pane", "-p").rstrip()
            return re.search(pattern, screen) and screen.splitlines()

        return env.wait_until(look, f"{pattern!r} on the screen")

    def wait_for_exit(self):
        return self.wait_for(f"\n{PROMPT}$")
