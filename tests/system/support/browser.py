"""Drives Chromium through its DevTools pipe, in a network that leads nowhere."""

import json
import os
import select
import subprocess
import tempfile

import env

FLAGS = ("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--disable-breakpad",
         "--disable-dev-shm-usage", "--remote-debugging-pipe")
KEY_CODES = {"Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39,
             "ArrowDown": 40}


class Browser:
    """One tab. Its pointer and keys are the browser's own input, not events made by a script."""

    def __init__(self, namespace):
        env.need_tools("chromium")
        self.profile = tempfile.TemporaryDirectory(prefix="rcap-test-")
        # Chromium reads commands from descriptor 3 and answers on 4.
        self.process = namespace.spawn(
            "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", "chromium", *FLAGS,
            *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={self.profile.name}",
            "about:blank", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.session, self.calls, self.unread, self.events = {}, 0, b"", []
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in "Page", "Runtime", "Network", "Log":
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            ready = select.select([self.process.stdout], [], [], 4 * env.PATIENCE_S)[0]
            more = ready and self.process.stdout.read(1 << 20)
            assert more, "Chromium hangs, or has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def send(self, method, **params):
        self.calls += 1
        message = dict(id=self.calls, method=method, params=params, **self.session)
        self.process.stdin.write(json.dumps(message).encode() + b"\0")

    def call(self, method, **params):
        self.send(method, **params)
        while (answer := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, method):
        """The events of one kind since the page was opened."""
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, scripts=True, scheme="light", width=1400):
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.call("Emulation.setEmulatedMedia",
                  features=[dict(name="prefers-color-scheme", value=scheme)])
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900,
                  deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not (self.seen("Page.loadEventFired") and
                   self.value("[location.protocol, document.readyState]") == ["file:", "complete"]):
            self.receive()

    def requests(self):
        return [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]

    def complaints(self):
        """What the console would show."""
        return [*self.seen("Runtime.exceptionThrown"), *self.seen("Runtime.consoleAPICalled"),
                *self.seen("Log.entryAdded")]

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                           awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """The expression's value for each element `e` that matches and is displayed."""
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})]"
                          f".filter(e => e.getClientRects().length).map(e => {expression})")

    def point_at(self, selector, text=None):
        x, y = self.value(f"""(() => {{
            const text = {json.dumps(text)};
            const e = [...document.querySelectorAll({json.dumps(selector)})].find(
                e => e.getClientRects().length && (text === null || e.textContent === text));
            e.scrollIntoView({{block: "center", inline: "center"}});
            const box = e.getClientRects()[0];
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return dict(x=x, y=y)

    def click(self, selector, text=None):
        place = self.point_at(selector, text)
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def focus(self, selector):
        self.value(f"document.querySelector({json.dumps(selector)}).focus()")

    def press(self, *keys):
        for key in keys:
            for kind in "keyDown", "keyUp":
                self.call("Input.dispatchKeyEvent", type=kind, key=key,
                          windowsVirtualKeyCode=KEY_CODES[key], text="\r" * (key == "Enter"))

    def fill(self, selector, text):
        self.focus(selector)
        self.value("document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def close(self):
        self.session = {}
        self.send("Browser.close")
        # The pipe ends with the last of its processes, after which none writes to the profile.
        self.process.communicate(timeout=env.PATIENCE_S)
        self.profile.cleanup()
