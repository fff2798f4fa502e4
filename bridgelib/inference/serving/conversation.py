"""An OpenAI chat completion request, read as one question about one image."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError
from bridgelib.inference.serving.intake import uploaded_image


def _from_text(longer_form: Any) -> BeforeValidator:
    """Several fields also take a bare string."""
    return BeforeValidator(lambda value: longer_form(value) if isinstance(value, str) else value)


class _ImageUrl(BaseModel):
    url: str


class _Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Annotated[_ImageUrl, _from_text(lambda url: {"url": url})] = _ImageUrl(url="")


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[_Part], _from_text(lambda text: [{"type": "text", "text": text}]), Field(max_length=64)]


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(BaseModel):
    type: Literal["text"]


class ChatRequest(BaseModel):
    """Fields that are not named here, such as `temperature`, are ignored: decoding is never random."""

    messages: list[_Message] = Field(min_length=1, max_length=512)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[list[str], _from_text(lambda text: [text]), Field(max_length=4)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    # A client that asks for more than these would misread the answer, so it is refused.
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    response_format: _ResponseFormat | None = None
    tools: list[Any] | None = Field(None, max_length=0)

    def image(self) -> bytes:
        urls = {part.image_url.url for own in self.messages for part in own.content if part.type == "image_url"}
        if len(urls) != 1:
            raise BridgeError(
                f"messages holds {len(urls)} images, and this model talks about exactly one. "
                "Put it in an image_url part, and start a new conversation for the next."
            )
        return uploaded_image("image_url.url", urls.pop())

    def question(self) -> Question:
        """System messages are left out, because the model was not trained on any."""
        history: list[tuple[str, str]] = []
        asked: list[str] | None = None
        for place, message in enumerate(self.messages):
            texts = [part.text.strip() for part in message.content if part.text.strip()]
            if message.role == "user":
                asked = [*(asked or []), *texts]
            elif message.role == "assistant":
                if asked is None:
                    raise BridgeError(f"messages.{place} is an answer to no question. Put a user's message before it.")
                history.append(("\n".join(asked), "\n".join(texts)))
                asked = None
        if asked is None:
            raise BridgeError("messages must end with a user's message.")
        return Question("\n".join(asked), tuple(history))
