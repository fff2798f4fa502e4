"""`bridgelib serve`, under many clients at once against one at a time."""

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

    images = list(bench.images(bench.few(_CLIENTS * _ROUNDS)).values())
    options = ["--model", str(bench.bundle), "--port", "0", "--precision", bench.settings.precision]
    server = subprocess.Popen([sys.executable, "-m", "bridgelib", "serve", *options], stdout=subprocess.PIPE, text=True)
    assert server.stdout
    address = server.stdout.readline().split()[-1]  # It is printed once the model is warm.
    chat = OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0).chat.completions

    def ask(image: Path) -> None:
        url = f"data:image/jpeg;base64,{base64.b64encode(image.read_bytes()).decode()}"
        chat.create(
            model="any", messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        )

    def run() -> None:
        try:
            with ThreadPoolExecutor(clients) as pool:
                list(pool.map(ask, images))
        finally:
            server.kill()  # Its peak memory counts only once it has ended.
            server.wait()

    return Work(run, len(images))


CASES = {
    "serve": Case(
        f"`bridgelib serve`, 1 client → {_CLIENTS}",
        "requests",
        partial(served, clients=1),
        partial(served, clients=_CLIENTS),
    )
}
