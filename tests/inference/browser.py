"""Drive Chromium through its DevTools pipe."""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import partial

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
_UNTIL = """new Promise((done, fail) => {
  const look = () => { const found = %s; found ? done(found) : setTimeout(look, 20); };
  setTimeout(() => fail(new Error(document.body.innerText)), 60000);
  look();
})"""


class Page:
    def __init__(self, process):
        self._process, self._session, self.events = process, {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while "id" not in (reply := self._read()):
            self.events.append(reply)
        return reply["result"]

    def open(self, url, width):
        self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=740, deviceScaleFactor=1, mobile=width < 500
        )
        self.send("Page.navigate", url=url)
        self.until("document.getElementById('hint')?.textContent")

    def run(self, script):
        reply = self.send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def until(self, script):
        return self.run(_UNTIL % script)

    def drop(self, path):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.send("Input.dispatchDragEvent", type=kind, x=180, y=120, data=data)

    def _read(self):
        message = bytearray()
        for byte in iter(partial(self._process.stdout.read, 1), b"\0"):
            assert byte, "Chromium has ended"
            message += byte
        return json.loads(message)


@contextmanager
def chromium(profile):
    """It reads commands from descriptor 3, and answers on 4."""
    options = [*_QUIET.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = ["sh", "-c", 'exec chromium --headless --remote-debugging-pipe "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
    with subprocess.Popen([*command, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
