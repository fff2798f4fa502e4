"""A classifier, as POST /v1/classify."""

import asyncio
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import ImageSource, load_image
from bridgelib.inference.classifier import Classifier, Prediction
from bridgelib.inference.serving.batcher import Batcher
from bridgelib.inference.serving.intake import Intake, unless_abandoned, uploaded_image


class _ClassifyRequest(BaseModel, extra="forbid"):
    image: str
    classes: list[str] | None = Field(None, fail_fast=True)
    top_k: int = Field(1, ge=1)


class Classify:
    kind, path = "classifier", "/v1/classify"

    def __init__(self, classifier: Classifier, intake: Intake) -> None:
        self._classifier, self._intake = classifier, intake
        self.batcher = Batcher(self._answer_all)

    def description(self) -> dict[str, Any]:
        return {"classes": self._classifier.bundle.anchors.labels}

    def warm_up(self, image: ImageSource) -> None:
        self.batcher.warm_up(image, (None, 1))

    async def respond(self, request: Request) -> Response:
        async with self._intake.admitted(request, _ClassifyRequest) as body:
            image = await asyncio.to_thread(self._checked_image, body)
            settings = None if body.classes is None else tuple(body.classes), body.top_k
            prediction = await unless_abandoned(request, self.batcher.submit(image, settings))
        return JSONResponse(prediction.fields(body.top_k))

    def _checked_image(self, body: _ClassifyRequest) -> bytes:
        """A bad request fails here, before it joins a batch."""
        limits, new = self._intake.limits, set(body.classes or ()) - self._classifier.bundle.anchors.names.keys()
        if len(new) > limits.classes or any(len(name) > limits.class_name_characters for name in new):
            raise BridgeError(
                f"classes may hold {limits.classes} new names, each of {limits.class_name_characters} characters. "
                "Send fewer or shorter ones, or teach them to the model with `bridgelib add`."
            )
        load_image(image := uploaded_image("image", body.image), least_side=1)
        return image

    def _answer_all(self, images: list[ImageSource], settings: tuple[tuple[str, ...] | None, int]) -> list[Prediction]:
        classes, top_k = settings
        return self._classifier.classify(images, None if classes is None else list(classes), top_k=top_k)
