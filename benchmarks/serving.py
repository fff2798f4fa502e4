"""`bridgelib serve`, under many clients at once against one at a time."""

import atexit
import base64
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.case import Bench, Case, Work

_CLIENTS, _ROUNDS = 16, 6


def served(bench: Bench, clients: int) -> Work:
    from openai import OpenAI

    options = ["--model", str(bench.bundle), "--port", "0", "--precision", bench.settings.precision]
    server = subprocess.Popen([sys.executable, "-m", "bridgelib", "serve", *options], stdout=subprocess.PIPE, text=True)
    atexit.register(server.terminate)
    assert server.stdout
    client = OpenAI(base_url=f"{server.stdout.readline().split()[-1]}/v1", api_key="unused", max_retries=0)

    def ask(image: Path) -> None:
        url = f"data:image/jpeg;base64,{base64.b64encode(image.read_bytes()).decode()}"
        client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        )

    def run() -> None:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(ask, images))
        server.terminate()  # Its peak memory counts only once it has ended.
        server.wait()

    images = list(bench.images(bench.few(_CLIENTS * _ROUNDS)).values())
    ask(images[0])
    return Work(run, len(images))


CASES = {
    "serve": Case(
        f"`bridgelib serve`, 1 client → {_CLIENTS}",
        "requests",
        partial(served, clients=1),
        partial(served, clients=_CLIENTS),
    )
}
