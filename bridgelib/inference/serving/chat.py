"""A captioner, as OpenAI's chat completions."""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from fastapi import Request
from fastapi.responses import JSONResponse, Response

from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.language.template import tokenize
from bridgelib.captioning.turns import Question
from bridgelib.core.images import ImageSource
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.serving.batcher import Batcher
from bridgelib.inference.serving.conversation import ChatRequest
from bridgelib.inference.serving.intake import Intake, unless_abandoned
from bridgelib.inference.serving.limits import Refusal

_MOST_CHARACTERS_A_TOKEN = 16  # A text that is longer than this allows is refused without being tokenized.
_WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True)
class _Asked:
    image: ImageSource
    question: Question
    prompt_tokens: int


class Chat:
    kind, path = "captioner", "/v1/chat/completions"

    def __init__(self, captioner: Captioner, name: str, intake: Intake) -> None:
        self._captioner, self._model, self._name, self._intake = captioner, captioner.model, name, intake
        self._usual_answer = captioner.decode.max_tokens or self._model.longest_answer
        self.batcher = Batcher(self._answer_all)

    def description(self) -> dict[str, Any]:
        return {"needs_question": self._model.needs_question}

    def warm_up(self, image: ImageSource) -> None:
        self.batcher.warm_up(*self._planned(image, Question(self._model.prompter.text), None))

    async def respond(self, request: Request) -> Response:
        async with self._intake.admitted(request, ChatRequest) as body:
            wanted = body.max_completion_tokens or body.max_tokens
            asked, limit = await asyncio.to_thread(lambda: self._planned(body.image(), body.question(), wanted))
            whole = await unless_abandoned(request, self.batcher.submit(asked, limit))
        text = whole[: min((whole.find(stop) for stop in body.stop or () if stop and stop in whole), default=None)]
        # The search gives text, so its tokens are counted again. An answer that ended by itself has an end token.
        words = len(tokenize(self._model.lm.tokenizer, self._model.prompter.template.answer_lead + text))
        finish, made = "length" if text == whole and words >= limit else "stop", min(words + 1, limit)
        usage = {
            "prompt_tokens": asked.prompt_tokens,
            "completion_tokens": made,
            "total_tokens": asked.prompt_tokens + made,
        }
        header = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": self._name}
        if body.stream:
            counted = body.stream_options and body.stream_options.include_usage
            events = (json.dumps(header | chunk) for chunk in _chunks(text, finish, usage if counted else None))
            return Response(
                "".join(f"data: {event}\n\n" for event in (*events, "[DONE]")), media_type="text/event-stream"
            )
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        return JSONResponse(header | {"object": "chat.completion", "choices": [choice], "usage": usage})

    def _planned(self, image: ImageSource, question: Question, wanted: int | None) -> tuple[_Asked, int]:
        """Also the most tokens in its answer. A bad request fails here, before it joins a batch."""
        model, limits = self._model, self._intake.limits
        if model.needs_question and not question.text:
            raise Refusal(400, "no_question", "This model was trained only on questions. Send one with the image.")
        characters = len(question.text) + sum(len(text) for turn in question.history for text in turn)
        if (
            characters > _MOST_CHARACTERS_A_TOKEN * limits.question_tokens
            or (length := len(model.prompter.tokens(question))) > limits.question_tokens
        ):
            raise _too_long(f"A question and its history may take {limits.question_tokens:,} tokens.")
        rows, columns = cut_patches(image, self._captioner.encoder.spec).shape[:2]
        length += model.prompter.prefix_length(model.paired.token_count((rows, columns), low=self._captioner.low))
        limit = min(wanted or self._usual_answer, max(limits.answer_tokens, self._usual_answer))
        if context := model.lm.description.context:
            if length > context:
                raise _too_long(f"The image and the text take {length:,} tokens, and the model reads {context:,}.")
            limit = min(limit, context - length + 1)
        return _Asked(image, question, length), limit

    def _answer_all(self, batch: list[_Asked], limit: int) -> list[str]:
        # The model checks its shortcuts, slowly, on each length that is the longest yet. Doubling keeps that rare.
        prompt, context = max(asked.prompt_tokens for asked in batch), self._model.lm.description.context
        sequence, row = (1 << (prompt + beams * limit).bit_length() for beams in (1, self._captioner.decode.beams))
        self._model.decoder(min(sequence, context or sequence), row)
        return list(self._captioner.answer_each([(asked.image, asked.question) for asked in batch], max_tokens=limit))


def _too_long(fact: str) -> Refusal:
    return Refusal(400, "context_length_exceeded", f"{fact} Shorten the question, or leave out earlier turns.")


def _chunks(text: str, finish: str, usage: dict[str, int] | None) -> Iterator[dict[str, Any]]:
    """A beam search can change its first word until its last step, so the words are those of the finished answer."""
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in _WORD.findall(text)), {}]
    kind = {"object": "chat.completion.chunk"}
    for delta in deltas:
        yield kind | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
    if usage:
        yield kind | {"choices": [], "usage": usage}
