"""Rows that hold a conversation: LLaVA's, and `messages` as TRL, LLaMA-Factory and OpenAI write them."""

from typing import Any

from bridgelib.data.readers.cells import as_list, as_text, literal, one_image
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.record import OddRow, Reading, Record
from bridgelib.data.split_names import given_split

_COLUMNS = (("conversations",), ("conversation",), ("messages",), ("prompt", "completion"), ("texts",))
_SPEAKERS = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "model": "assistant"}
_TURN_KEYS = {"from", "role", "user"}


def turns_of(row: dict[str, Any]) -> list[Any]:
    """Empty unless the row is a conversation."""
    for columns in _COLUMNS:
        if columns[-1] in row:
            turns = [turn for column in columns for turn in _listed(row.get(column))]
            if any(isinstance(turn, dict) and _TURN_KEYS & turn.keys() for turn in turns):
                return turns
    return []


def conversation_records(
    where: str, row: dict[str, Any], turns: list[Any], wanted: Wanted, reading: Reading
) -> list[Record]:
    """A record for each answer, with the turns before it as its history."""
    pairs, asked, shown = [], [], []
    for speaker, content in (said for turn in turns for said in _said(turn)):
        text, images = _content(content)
        shown += images
        if speaker == "user":
            asked.append(text.replace("<image>", "").strip())
        elif speaker == "assistant":
            pairs.append(("\n".join(filter(None, asked)), text))
            asked = []
    last_question = "\n".join(filter(None, asked))
    given = [
        row[column] for column in wanted.matches("image", row) or wanted.usual().matches("image", row) if row[column]
    ]
    image, path = one_image(given or shown, reading)
    if not image:
        reading.left_out.append(f"{where}: the conversation has no image.")
        return []
    split = given_split(as_text(row.get(wanted.roles["split"] or "split")), reading)
    if reading.role == "question":  # The last question is to be answered, whether or not it already was.
        *history, (question, _) = [*pairs, (last_question, "")] if last_question or not pairs else pairs
        return [Record(where, image, question, question, split, path, history=tuple(history))]
    return [
        Record(where, image, answer, question, split, path, history=tuple(pairs[:place]))
        for place, (question, answer) in enumerate(pairs or [("", "")])
    ]


def _listed(turns: Any) -> list[Any]:
    if isinstance(turns, str) and turns.startswith("["):
        turns = literal(turns)
    if isinstance(turns, dict) and all(isinstance(values, list) for values in turns.values()):
        # Hugging Face stores a sequence of records as a record of lists.
        return [dict(zip(turns, values, strict=True)) for values in zip(*turns.values(), strict=False)]
    return as_list(turns)


def _said(turn: Any) -> list[tuple[str | None, Any]]:
    match turn:
        case {"from": str(speaker), "value": content} | {"role": str(speaker), "content": content}:
            return [(_SPEAKERS.get(speaker.strip().lower()), content)]
        case {"user": question, "assistant": answer}:
            return [("user", question), ("assistant", answer)]
    raise OddRow('each turn of a conversation needs "from" and "value", or "role" and "content"')


def _content(content: Any) -> tuple[str, list[Any]]:
    """A turn's text, and the images that its parts name."""
    texts, images = [], []
    for part in as_list(content):
        if not isinstance(part, dict):
            texts.append(as_text(part))
        elif part.get("type") in ("image", "image_url"):
            image = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
            images.append(image["url"] if isinstance(image, dict) and "url" in image else image)
        else:
            texts.append(as_text(part.get("text")))
    return "\n".join(filter(None, texts)), images
