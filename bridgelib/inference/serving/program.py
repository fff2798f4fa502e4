"""`bridgelib serve`."""

import argparse
import gc
import ipaddress
import socket
import sys
from dataclasses import replace
from typing import Any

import uvicorn
from PIL import Image

from bridgelib.core.errors import BridgeError
from bridgelib.inference.bundle import CAPTIONER, kind_of
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.classifier import Classifier
from bridgelib.inference.printing import load_captioner, settle_device
from bridgelib.inference.serving.app import create_app
from bridgelib.inference.serving.limits import Limits

_YOUNG_OBJECTS = 700  # Python's own threshold for collecting garbage


def serve(options: argparse.Namespace) -> None:
    limits = Limits() if options.queue is None else Limits(queue=options.queue)
    Image.MAX_IMAGE_PIXELS = limits.image_pixels // 2  # Pillow refuses twice this, from a file's header alone.
    with _bound(options.host, options.port) as listener:
        app = create_app(_load(options), options.model.resolve().name, limits)
        # A quick start made collections rare, and the images of failed requests would pile up between them.
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        listener.listen()
        host, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(host).is_loopback:
            print("Anyone who can reach this address can use the model: there is no password.", file=sys.stderr)
        print(f"Serving {options.model} at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """A port that is taken is found before the model is loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise BridgeError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error
    return listener


def _load(options: argparse.Namespace) -> Captioner | Classifier:
    settle_device(options)
    if kind_of(options.model) != CAPTIONER:
        return Classifier.load(options.model, device=options.device, precision=options.precision)
    captioner, given = load_captioner(options)
    search: dict[str, Any] = {key: value for key, value in given.items() if key != "low" and value is not None}
    captioner.decode = replace(captioner.decode, **search)
    if (low := given["low"]) is not None:
        captioner.low = low
    return captioner
