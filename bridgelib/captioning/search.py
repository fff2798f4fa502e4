"""Beam search. One beam is greedy decoding."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bridgelib.basics.errors import require_at_least
from bridgelib.language.runner import Decoding

# A phrase may not follow itself for this many tokens: twice over if it has 4 or more, more often if it is shorter.
_SHORTEST_LOOP = 8


@dataclass
class DecodeSettings:
    beams: int = 3
    length_penalty: float = 1.0
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        require_at_least("decode.beams", self.beams, 1)
        require_at_least("decode.length_penalty", self.length_penalty, 0)
        require_at_least("decode.max_tokens", self.max_tokens, 1)


def beam_search(
    decoding: Decoding,
    embed: Callable[[Tensor], Tensor],
    end: int,
    *,
    beams: int,
    length_penalty: float,
    max_tokens: int,
) -> list[list[int]]:
    """The best answer to each prefix, without its end token, by log-probability / length ** length_penalty."""
    count, device = len(decoding.logits), decoding.logits.device
    answers: list[list[int]] = [[] for _ in range(count)]
    best = torch.full((count,), -torch.inf, device=device)
    still_open = torch.arange(count, device=device)
    totals = torch.zeros(count, 1, device=device)  # [open, beams]
    history = torch.zeros(count, 0, dtype=torch.long, device=device)  # [open * beams, tokens so far]

    for length in range(1, max_tokens + 1):
        scores = forbid_loops(decoding.logits.log_softmax(-1, dtype=torch.float32), history)
        if length == 1:
            scores[:, end] = -torch.inf
        # Twice the beams, so that enough go on however many end here.
        scores, tokens = scores.topk(2 * beams)
        totals, picks = (totals.view(-1, 1) + scores).view(len(still_open), -1).topk(2 * beams)
        tokens = tokens.view(len(still_open), -1).gather(1, picks)
        parents = picks // (2 * beams) + torch.arange(len(still_open), device=device)[:, None] * (
            len(history) // len(still_open)
        )

        ending = (tokens == end) | (length == max_tokens)
        merits, ranks = (totals / length**length_penalty).masked_fill(~ending, -torch.inf)[:, :beams].max(1)
        for row in (merits > best[still_open]).nonzero()[:, 0].tolist():
            answer = [*history[parents[row, ranks[row]]].tolist(), int(tokens[row, ranks[row]])]
            answers[int(still_open[row])] = answer[:-1] if answer[-1] == end else answer
        best[still_open] = best[still_open].maximum(merits)

        totals, going_on = totals.masked_fill(ending, -torch.inf).topk(beams)
        hopeful = totals[:, 0] / length**length_penalty > best[still_open]
        if not hopeful.any():
            break
        still_open, totals = still_open[hopeful], totals[hopeful]
        parents, tokens = parents.gather(1, going_on)[hopeful], tokens.gather(1, going_on)[hopeful]
        history = torch.cat([history[parents.flatten()], tokens.view(-1, 1)], dim=1)
        decoding.advance(parents, embed(tokens))
    return answers


def forbid_loops(scores: Tensor, history: Tensor) -> Tensor:
    """Rule out each token that would complete a loop. Ordinary repeats, such as "a red ... a red", stay possible."""
    known = history.shape[1]
    for period in range(1, (known + 1) // 2 + 1):
        span = period * max(2, math.ceil(_SHORTEST_LOOP / period)) - 1
        if span <= known:
            recent = history[:, -span:]
            looping = (recent[:, period:] == recent[:, :-period]).all(1)
            scores[looping, history[looping, -period]] = -torch.inf
    return scores
