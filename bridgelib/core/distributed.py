"""The processes that share one job. torch is imported only if there are several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bridgelib.core.errors import BridgeError, first_line


@dataclass(frozen=True)
class Ranks:
    """This process's place in torch.distributed's default group. All ranks must call it in the same order."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # its number on its own machine

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Each item goes to exactly one rank. A rank may get none."""
        return items[self.rank :: self.world_size]

    def all_gather[Item](self, item: Item) -> list[Item]:
        """Each rank's item, in the order of the ranks."""
        items = [item] * self.world_size
        if self.world_size > 1:
            with _collective() as torch:
                torch.distributed.all_gather_object(items, item)
        return items

    def all_reduce(self, *arrays: Any) -> None:
        """Replace each tensor or NumPy array, in place, with its sum over the ranks."""
        if self.world_size > 1:
            with _collective() as torch:
                for pending in [torch.distributed.all_reduce(torch.as_tensor(one), async_op=True) for one in arrays]:
                    pending.wait()


ALONE = Ranks()


@contextmanager
def _collective() -> Iterator[Any]:
    import torch.distributed

    try:
        yield torch
    except RuntimeError as error:
        raise BridgeError(f"Another process of this job does not answer: {first_line(error)}") from error
