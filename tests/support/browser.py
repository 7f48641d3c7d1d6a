"""Headless Chromium, driven through chromedriver's WebDriver protocol on the loopback interface."""

import base64
import contextlib
import http.client
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support.process import TIMEOUT, Process
from support.tools import need

# WebDriver's names for keys, and for the field that holds an element's id.
ENTER, END, LEFT, UP, RIGHT, DOWN = "\ue007", "\ue010", "\ue012", "\ue013", "\ue014", "\ue015"
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]


class Browser:
    """One tab. Elements are named by CSS selectors."""

    def __init__(self, port: int, profile: Path) -> None:
        self._port, self._session = port, ""
        # Chromium refuses to start as root with its sandbox.
        flags = [*_FLAGS, f"--user-data-dir={profile}"] + ["--no-sandbox"] * (os.geteuid() == 0)
        wanted = {
            "goog:chromeOptions": {"binary": need("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        }
        self._session = "/" + self._ask("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def _ask(self, path: str, method: str = "POST", **body: Any) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=TIMEOUT)
        with contextlib.closing(connection):
            payload = json.dumps(body) if method == "POST" else None
            connection.request(method, f"/session{self._session}{path}", payload)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, f"{path} {body}: {value['message']}"
        return value

    def _devtools(self, command: str, **parameters: Any) -> Any:
        return self._ask("/goog/cdp/execute", cmd=command, params=parameters)

    def _element(self, selector: str, text: str | None = None) -> str:
        found = self.run(
            "return [...document.querySelectorAll(arguments[0])]"
            ".find((node) => (arguments[1] ?? node.textContent) === node.textContent)",
            selector,
            text,
        )
        assert found, f"the page has no {selector} {text or ''}"
        return str(found[_ELEMENT])

    def close(self) -> None:
        self._ask("", "DELETE")

    def open(self, page: Path, width: int = 1280, height: int = 900, *, dark: bool = False) -> None:
        """Load a file, and forget what earlier pages logged and asked for."""
        self._ask("/url", url="about:blank")
        self.complaints(), self.requests()
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._devtools("Emulation.setDeviceMetricsOverride", **size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self._devtools("Emulation.setEmulatedMedia", features=[scheme])
        self._ask("/url", url=page.as_uri())

    def complaints(self) -> list[str]:
        """What has reached the console since the last call."""
        return [entry["message"] for entry in self._ask("/se/log", type="browser")]

    def requests(self) -> list[str]:
        """The addresses that were asked for since the last call."""
        entries = self._ask("/se/log", type="performance")
        events = [json.loads(entry["message"])["message"] for entry in entries]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]

    def run(self, script: str, *arguments: Any) -> Any:
        """What the body of a JavaScript function returns."""
        return self._ask("/execute/sync", script=script, args=arguments)

    def texts(self, selector: str) -> list[str]:
        """The text of each element."""
        script = "return [...document.querySelectorAll(arguments[0])].map((of) => of.textContent)"
        return list(self.run(script, selector))

    def rows(self, selector: str) -> list[list[str]]:
        """For each element, the texts of its children."""
        script = (
            "return [...document.querySelectorAll(arguments[0])]"
            ".map((row) => [...row.children].map((cell) => cell.textContent))"
        )
        return list(self.run(script, selector))

    def click(self, selector: str, text: str | None = None) -> None:
        """Click the first element, or the first with this text."""
        element = self._element(selector, text)
        self.run("arguments[0].scrollIntoView({block: 'center'})", {_ELEMENT: element})
        self._ask(f"/element/{element}/click")

    def type(self, selector: str, keys: str) -> None:
        """Focus an element and press keys."""
        self._ask(f"/element/{self._element(selector)}/value", text=keys)

    def press(self, keys: str) -> None:
        """Press keys, and leave the focus where it is."""
        steps = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._ask("/actions", actions=[{"type": "key", "id": "keyboard", "actions": steps}])

    def is_in_view(self, selector: str) -> bool:
        """Whether the middle of an element is in the window, and nothing covers it."""
        script = """
        const { x, y, width, height } = arguments[0].getBoundingClientRect();
        return arguments[0].contains(document.elementFromPoint(x + width / 2, y + height / 2));
        """
        return bool(self.run(script, {_ELEMENT: self._element(selector)}))

    def point(
        self, selector: str, x: int, y: int = 0, *, drag_to: int | None = None, drag_down: int = 0
    ) -> None:
        """Move the mouse to this many pixels from an element's middle, and perhaps drag it."""
        origin = {_ELEMENT: self._element(selector)}
        self.run("arguments[0].scrollIntoView({block: 'center'})", origin)
        move = {"type": "pointerMove", "origin": origin, "x": x, "y": y}
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        dragged = {**move, "x": drag_to, "y": y + drag_down}
        steps = [move] if drag_to is None else [move, down, dragged, up]
        self._ask("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def screenshot(self) -> bytes:
        """The window, as PNG."""
        return base64.b64decode(self._ask("/screenshot", "GET"))

    def printed(self) -> bytes:
        """The page, as PDF."""
        return base64.b64decode(self._ask("/print"))


@contextlib.contextmanager
def chromium(folder: Path) -> Iterator[Browser]:
    """A browser that keeps its files in `folder`."""
    need("chromium")
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    with Process([need("chromedriver"), "--port=0"], env, folder) as driver:
        while not (started := re.search(r"successfully on port (\d+)", driver.read_line())):
            pass
        with contextlib.closing(Browser(int(started[1]), folder / "profile")) as browser:
            yield browser
