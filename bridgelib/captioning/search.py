"""Beam search. One beam is greedy decoding."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# A phrase may not follow itself for this many tokens: twice over if it has 4 or more, more often if it is shorter.
_SHORTEST_LOOP = 8
# A token that completes a phrase of this length costs this many nats more, for each time that the phrase was said.
_PHRASE, _REPEAT_COST = 4, 1.0


class Decoding(Protocol):
    """Continuations of a batch of prefixes. Each prefix that is still open has the same number of beams."""

    logits: Tensor  # [prefixes * beams, vocabulary], for each beam's next token

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        """Append `embeds` [prefixes, beams, width] to the rows `parents` [prefixes, beams] of `logits`."""


class Found(NamedTuple):
    merit: float  # log-probability / length ** length_penalty
    tokens: list[int]  # without the end token


class Hints(NamedTuple):
    """What each prefix's answer gains by a token, the first time that it says it."""

    tokens: Tensor  # [tokens]
    nats: Tensor  # [prefixes, tokens]

    def add_to(self, scores: Tensor, history: Tensor) -> Tensor:
        """Each prefix has the same number of rows."""
        said, nats = scores.gather(1, history), self.nats.repeat_interleave(len(scores) // len(self.nats), 0)
        return scores.index_add_(1, self.tokens, nats.to(scores.dtype)).scatter_(1, history, said)


def beam_search(
    decoding: Decoding,
    embed: Callable[[Tensor], Tensor],
    end: int,
    *,
    beams: int,
    length_penalty: float,
    max_tokens: int,
    hints: Hints | None = None,
) -> list[list[Found]]:
    """Up to `beams` answers to each prefix, the best first."""
    count, device = len(decoding.logits), decoding.logits.device
    hints = Hints(*(part.to(device) for part in hints)) if hints else None
    answers: list[list[Found]] = [[] for _ in range(count)]
    finished = torch.full((count, beams), -torch.inf, device=device)  # the merits of each prefix's best answers
    still_open = torch.arange(count, device=device)
    totals = torch.zeros(count, 1, device=device)  # [open, beams]
    history = torch.zeros(count, 0, dtype=torch.long, device=device)  # [open * beams, tokens so far]

    for length in range(1, max_tokens + 1):
        scores = curb_repetition(decoding.logits.log_softmax(-1, dtype=torch.float32), history)
        if hints:
            Hints(hints.tokens, hints.nats[still_open]).add_to(scores, history)
        if length == 1:
            scores[:, end] = -torch.inf
        # Twice the beams, so that enough go on however many end here.
        totals, parents, tokens = _best_steps(totals, scores, 2 * beams)

        ending = (tokens == end) | (length == max_tokens)
        merits = (totals / length**length_penalty).masked_fill(~ending, -torch.inf)[:, :beams]
        rows, ranks = merits.isfinite().nonzero().T
        ended = torch.cat([still_open[rows, None], history[parents[rows, ranks]], tokens[rows, ranks, None]], 1)
        for merit, (prefix, *answer) in zip(merits[rows, ranks].tolist(), ended.tolist(), strict=True):
            answers[prefix].append(Found(merit, answer[:-1] if answer[-1] == end else answer))
        finished = torch.cat([finished, merits], dim=1).topk(beams).values

        totals, going_on = totals.masked_fill(ending, -torch.inf).topk(beams)
        # As in transformers' generate, a prefix is done when its best beam falls behind `beams` finished answers.
        hopeful = totals[:, 0] / length**length_penalty > finished[:, -1]
        if not hopeful.any():
            break
        still_open, totals, finished = still_open[hopeful], totals[hopeful], finished[hopeful]
        parents, tokens = parents.gather(1, going_on)[hopeful], tokens.gather(1, going_on)[hopeful]
        history = torch.cat([history[parents.flatten()], tokens.view(-1, 1)], dim=1)
        decoding.advance(parents, embed(tokens))
    return [sorted(own, key=lambda found: -found.merit)[:beams] for own in answers]


def _best_steps(totals: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each prefix's `count` best continuations: their totals, their rows of `scores`, and their tokens."""
    prefixes, beams = totals.shape
    scores, tokens = scores.topk(count)
    totals, picks = (totals.view(-1, 1) + scores).view(prefixes, -1).topk(count)
    first_rows = beams * torch.arange(prefixes, device=totals.device)[:, None]
    return totals, first_rows + picks // count, tokens.view(prefixes, -1).gather(1, picks)


def curb_repetition(scores: Tensor, history: Tensor) -> Tensor:
    """Loops are ruled out. Other repeats cost more each time: being so predictable, they would raise a beam's mean."""
    known = history.shape[1]
    if known >= _PHRASE:
        phrases = history.unfold(1, _PHRASE, 1)  # [rows, places, tokens]
        under_way = (phrases[..., :-1] == history[:, None, 1 - _PHRASE :]).all(-1)
        scores.scatter_add_(1, phrases[..., -1], -_REPEAT_COST * under_way.to(scores.dtype))
    for period in range(1, (known + 1) // 2 + 1):
        span = period * max(2, math.ceil(_SHORTEST_LOOP / period)) - 1
        if span <= known:
            recent = history[:, -span:]
            looping = (recent[:, period:] == recent[:, :-period]).all(1, keepdim=True)
            next_in_loop = history[:, -period, None]
            scores.scatter_(1, next_in_loop, scores.gather(1, next_in_loop).masked_fill(looping, -torch.inf))
    return scores
