"""The processes that share one job. torch is imported only if there are several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from bridgelib.basics.errors import BridgeError, first_line

Item = TypeVar("Item")


@dataclass(frozen=True)
class Ranks:
    """This process's place in torch.distributed's default group. Each rank must gather and add up in the same order."""

    own: int = 0
    count: int = 1
    local: int = 0  # its number on its own machine

    @property
    def leads(self) -> bool:
        return self.own == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """Each item goes to exactly one rank. A rank may get none."""
        return items[self.own :: self.count]

    def gathered(self, item: Item) -> list[Item]:
        """Each rank's item, in the order of the ranks."""
        items = [item] * self.count
        if self.count > 1:
            with _collective() as torch:
                torch.distributed.all_gather_object(items, item)
        return items

    def add_up(self, *arrays: Any) -> None:
        """Replace each tensor or NumPy array, in place, with its sum over the ranks."""
        if self.count > 1:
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
