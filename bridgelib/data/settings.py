"""Where the data is, and how to read it."""

from dataclasses import dataclass, field

from bridgelib.core.errors import BridgeError, require_at_least, require_choice

DEMO = "demo"


@dataclass
class Columns:
    """A table's column names, where they are not the usual ones."""

    image: str | None = None
    caption: str | None = None
    question: str | None = None
    label: str | None = None
    split: str | None = None


@dataclass
class DataSettings:
    captions: str | None = DEMO
    images: str | None = None
    classes: str | None = DEMO
    class_names: str | None = None
    unlabelled: str | None = None
    limit: int | None = None
    on_error: str = "stop"
    seed: int = 0
    layout: str = "auto"
    text_files: str = "auto"
    group_copies: bool = True
    columns: Columns = field(default_factory=Columns)

    def __post_init__(self) -> None:
        require_choice("data.on_error", self.on_error, ("stop", "skip"))
        require_choice("data.layout", self.layout, ("auto", "folders"))
        require_choice("data.text_files", self.text_files, ("auto", "lines", "whole"))
        require_at_least("data.limit", self.limit, 2)
        if not (self.captions or self.classes):
            raise BridgeError("data.captions and data.classes are both null, so there is nothing to do.")
        if self.unlabelled and self.classes == DEMO and self.uses(DEMO):
            raise BridgeError("data.unlabelled is set, but data.classes is the demo. Set it to your labelled images.")

    def uses(self, source: str | None) -> bool:
        """The demo gives way to a user's own data, so that its results never stand in their report."""
        return bool(source) and (source != DEMO or {self.captions, self.classes} <= {DEMO, None})
