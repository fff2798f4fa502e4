"""Take a request in: its place in the queue, its body, its image, and its wait for the model."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from bridgelib.core.errors import BridgeError
from bridgelib.inference.inputs import from_base64
from bridgelib.inference.serving.limits import Limits, Refusal


class Intake:
    def __init__(self, limits: Limits) -> None:
        self.limits, self.under_way = limits, 0

    @asynccontextmanager
    async def admitted[Body: BaseModel](self, request: Request, shape: type[Body]) -> AsyncIterator[Body]:
        """The place is taken before the body is read, so the queue's limit bounds the memory too."""
        self._require_size(int(request.headers.get("content-length", 0)))
        if self.under_way >= self.limits.queue:
            raise Refusal(429, "queue_full", f"{self.under_way} requests are under way, which is the limit. Try again.")
        self.under_way += 1
        try:
            yield _parsed(await self._body(request), shape)
        finally:
            self.under_way -= 1

    async def _body(self, request: Request) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(self.limits.upload_seconds):
                async for part in request.stream():
                    body += part
                    self._require_size(len(body))
        except TimeoutError:
            message = f"The request did not arrive within {self.limits.upload_seconds} seconds. Send a smaller image."
            raise Refusal(408, "upload_too_slow", message) from None
        return body

    def _require_size(self, size: int) -> None:
        if size > (most := self.limits.request_bytes):
            raise Refusal(413, "request_too_large", f"A request may have {most:,} bytes. Send a smaller image.")


def uploaded_image(where: str, text: str) -> bytes:
    if image := from_base64(text):
        return image
    raise BridgeError(
        f"{where} is not base64 or a base64 data URL. This server opens no path and fetches no URL: "
        "send the file itself, as in data:image/jpeg;base64,..."
    )


async def unless_abandoned(request: Request, answer: asyncio.Future[Any]) -> Any:
    """The answer. A client that hangs up gives up its turn."""
    hang_up = asyncio.ensure_future(request.receive())  # After the body, no other message can come.
    try:
        await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        hang_up.cancel()
        answer.cancel()


def _parsed[Body: BaseModel](body: bytearray, shape: type[Body]) -> Body:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise BridgeError(f"{'.'.join(map(str, fault['loc'])) or 'The request'}: {fault['msg']}.") from None
