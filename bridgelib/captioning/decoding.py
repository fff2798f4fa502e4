"""Search for the answers to a batch of questions, in rows of like length."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import add

import numpy as np
import torch

from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.captioning.guide import Advice
from bridgelib.captioning.model import CaptionModel, Group, apart
from bridgelib.captioning.reranking import Candidate
from bridgelib.captioning.search import Found, beam_search
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question, Turn, in_rows, measure

_LEAST_FILL = 0.75  # In a batch, the shortest row is this share of the longest.


@torch.no_grad()
def candidates(
    model: CaptionModel, asked: Sequence[tuple[Encoded, Question]], settings: DecodeSettings, *, low: bool = False
) -> list[list[Candidate]]:
    """For each pair, the best first. An image that comes several times, as the same object, is read once."""
    distinct = {id(image): image for image, _ in asked}
    prefixes = dict(zip(distinct, model.image_prefixes(list(distinct.values()), low), strict=True))
    prompts = {question: Turn(model.prompter.tokens(question)) for question in {question for _, question in asked}}
    turns: dict[int, dict[Turn, None]] = defaultdict(dict)
    for image, question in asked:
        turns[id(image)][prompts[question]] = None
    groups: list[Group] = [(prefixes[image], row) for image, own in turns.items() for row in in_rows(list(own))]

    found: dict[tuple[int, Turn], list[Found]] = {}
    pooled = {id(prefixes[key]): image.pooled for key, image in distinct.items()}
    for batch, answers in _search(model, groups, pooled, settings):
        found |= dict(zip([(id(prefix), turn) for prefix, own in batch for turn in own], answers, strict=True))
    return [
        [Candidate(_text(model, one.tokens), one.merit) for one in found[id(prefixes[id(image)]), prompts[question]]]
        for image, question in asked
    ]


def _search(
    model: CaptionModel, groups: list[Group], pooled: Mapping[int, np.ndarray], settings: DecodeSettings
) -> Iterator[tuple[list[Group], list[list[Found]]]]:
    """Batches of the groups, each with the answers to its turns. `pooled` is by the id of a group's prefix."""
    shapes = [measure(len(prefix), own) for prefix, own in groups]
    longest, context = max(sequence for sequence, _ in shapes), model.lm.description.context
    room = context - longest + 1 if context else model.longest_answer
    max_tokens = settings.max_tokens or max(1, min(model.longest_answer, room))
    new_places = [len(own) * settings.beams * max_tokens for _, own in groups]
    runner = model.decoder(longest + max_tokens - 1, max(map(add, new_places, (row for _, row in shapes), strict=True)))
    # Equal lengths need no padding, which recurrent and convolutional layers would read.
    for batch in _of_like_length(groups, _LEAST_FILL) if runner.decodes_trees else _of_like_length(apart(groups), 1):
        asked = [(pooled[id(prefix)], turn) for prefix, own in batch for turn in own]
        advice = _advice(model, asked, settings.guidance)
        found = beam_search(
            runner.start(model.rows(batch)),
            model.lm.embed,
            model.prompter.template.end,
            beams=settings.beams,
            length_penalty=settings.length_penalty,
            max_tokens=max_tokens,
            hints=advice.hints if advice else None,
        )
        yield batch, [advice.ranked(image, own) for image, own in enumerate(found)] if advice else found


def _advice(model: CaptionModel, asked: Sequence[tuple[np.ndarray, Turn]], strength: float) -> Advice | None:
    """The guide knows captions, so other questions get nothing from it."""
    strengths = [strength * model.prompter.is_caption(turn.prompt) for _, turn in asked]
    if not (model.guide and any(strengths)):
        return None
    # On the CPU, because ranking takes many small steps, which would each wait for a GPU.
    pooled = torch.tensor(np.stack([image for image, _ in asked]))
    return model.guide.advice(pooled, pooled.new_tensor(strengths))


def _text(model: CaptionModel, tokens: list[int]) -> str:
    text = model.lm.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return str(text).rstrip("\N{REPLACEMENT CHARACTER}").strip()  # The limit can cut an answer off inside a character.


def _of_like_length(groups: Sequence[Group], least_fill: float) -> list[list[Group]]:
    batches: list[list[Group]] = []
    longest = math.inf
    lengths = [measure(len(prefix), own)[1] for prefix, own in groups]
    for length, group in sorted(zip(lengths, groups, strict=True), key=lambda pair: -pair[0]):
        if length < least_fill * longest:
            batches.append([])
            longest = length
        batches[-1].append(group)
    return batches
