"""The demo's captions: scenes of coloured shapes, drawn from a seed, so that the right answer is known."""

import csv
import random
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = {
    "red": "#d62020",
    "green": "#1e9e3c",
    "blue": "#2050dc",
    "yellow": "#f0d218",
    "purple": "#8a2bbe",
    "black": "#181818",
}
SHAPES = ("circle", "square", "triangle")
_CANVASES = ((256, 256), (288, 216), (216, 288), (320, 200))
_RADII = {"small": 0.12, "large": 0.21}
_SCENES = 520


@dataclass(frozen=True)
class _Figure:
    size: str
    colour: str
    shape: str

    def __str__(self) -> str:
        return f"{self.colour} {self.shape}"


def draw_scenes(folder: Path, seed: int) -> Path:
    """Write the images and their caption file, and return that file."""
    generator = random.Random(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption"])
        for number in range(_SCENES):
            image, captions = _scene(generator)
            image.save(folder / "images" / f"{number:03}.png")
            table.writerows([f"{number:03}.png", caption] for caption in captions)
    return folder / "captions.csv"


def figures_named(caption: str) -> set[str]:
    """The coloured shapes that a caption names, such as {"red circle"}."""
    return set(re.findall(rf"\b(?:{'|'.join(COLOURS)}) (?:{'|'.join(SHAPES)})\b", caption.lower()))


def _scene(generator: random.Random) -> tuple[Image.Image, list[str]]:
    width, height = generator.choice(_CANVASES)
    first, second = (
        _Figure(generator.choice(list(_RADII)), colour, generator.choice(SHAPES))
        for colour in generator.sample(list(COLOURS), 2)
    )
    sideways = generator.random() < 0.5
    if generator.random() < 0.5:
        side = generator.randrange(2)
        place = (("on the left", "on the right") if sideways else ("at the top", "at the bottom"))[side]
        figures = {side: first}
        captions = [f"A {first.size} {first} {place}.", f"There is a {first} {place}.", f"One {first.size} {first}."]
    else:
        before, after = ("to the left of", "to the right of") if sideways else ("above", "below")
        figures = {0: first, 1: second}
        captions = [
            f"A {first} {before} a {second}.",
            f"A {second} {after} a {first}.",
            f"A {first.size} {first} and a {second.size} {second}.",
        ]

    image = Image.new("RGB", (width, height), (generator.randint(228, 255),) * 3)
    pen = ImageDraw.Draw(image)
    for side, figure in figures.items():
        along, across = 0.26 + 0.48 * side + generator.uniform(-0.03, 0.03), generator.uniform(0.4, 0.6)
        x, y = (along * width, across * height) if sideways else (across * width, along * height)
        radius, fill = _RADII[figure.size] * min(width, height), COLOURS[figure.colour]
        if figure.shape == "circle":
            pen.circle((x, y), radius, fill)
        else:
            pen.regular_polygon((x, y, radius * 1.15), 4 if figure.shape == "square" else 3, fill=fill)
    return image, captions
