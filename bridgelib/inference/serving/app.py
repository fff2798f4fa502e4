"""The server's routes, and its errors in OpenAI's shape."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from bridgelib.core.errors import BridgeError
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.classifier import Classifier
from bridgelib.inference.serving.chat import Chat
from bridgelib.inference.serving.classify import Classify
from bridgelib.inference.serving.intake import Intake
from bridgelib.inference.serving.limits import Limits, Refusal

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}


def create_app(model: Captioner | Classifier, name: str, limits: Limits) -> FastAPI:
    """The model has answered once by the time this returns."""
    intake = Intake(limits)
    task = Chat(model, name, intake) if isinstance(model, Captioner) else Classify(model, intake)
    task.warm_up(Image.new("RGB", (640, 480)))
    listing = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "bridgelib"}

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        batches = asyncio.create_task(task.batcher.run())
        yield
        batches.cancel()

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(lifespan=lifespan, openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    app.post(task.path)(task.respond)
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/")
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_POLICY)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        state = {"status": "ok", "model": name, "kind": task.kind, "under_way": intake.under_way}
        return state | task.description() | {"limits": asdict(limits)}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [listing]}

    @app.get("/v1/models/{asked}")
    async def one_model(asked: str) -> dict[str, Any]:
        if asked != name:
            raise Refusal(404, "model_not_found", f"This server's only model is {name}.")
        return listing

    async def explain(request: Request, error: Exception) -> JSONResponse:
        match error:
            case Refusal():
                return _error(error.status, error.code, str(error))
            case BridgeError() | ClientDisconnect():
                return _error(400, "invalid_request", str(error))
            case HTTPException():
                advice = f"{error.detail}. This model is a {task.kind}: POST to {task.path}."
                return _error(error.status_code, "unknown_url", advice)
        return _error(500, "server_error", "The model failed on this request. The server's log says why.")

    for kind in (BridgeError, ClientDisconnect, HTTPException, Exception):
        app.add_exception_handler(kind, explain)
    return app


def _error(status: int, code: str, message: str) -> JSONResponse:
    kind = {429: "rate_limit_error", 500: "server_error"}.get(status, "invalid_request_error")
    error = {"message": message, "type": kind, "param": None, "code": code}
    return JSONResponse({"error": error}, status, {"Retry-After": "1"} if status == 429 else None)
