"""The report's terms. Each is explained once, after the part of the page in which it first appears."""

import re
from typing import NamedTuple


class Term(NamedTuple):
    pattern: str
    meaning: str


TERMS = {
    "Loss": Term(
        r"[Ll]oss|nats",
        "how surprised the model is by the right text. Lower is better. Its unit is nats a token: 0 means that the "
        "model was sure of each token, and 2.3 that it gave each a chance of 1 in 10.",
    ),
    "Token": Term(r"[Tt]okens?", "a word or part of a word. The language model also reads an image as tokens."),
    "CIDEr": Term(
        "CIDEr",
        "how well a caption's words match the captions in your data, with rare words counting most. Higher is "
        "better, and it can pass 100. Compare it only on the same images.",
    ),
    "BLEU-4": Term(
        "BLEU-4", "how many of a caption's runs of up to four words your captions also have, from 0 to 100."
    ),
    "ROUGE-L": Term("ROUGE-L", "how many words a caption shares with yours, in the same order, from 0 to 100."),
    "Val and test": Term(
        "val|test",
        "images that are kept out of training. Val images choose the best weights, and test images are only scored.",
    ),
    "Epoch": Term(r"[Ee]pochs?", "one pass over all the training images."),
    "Step": Term(r"[Ss]teps?", "one update of the weights, from a few images."),
    "Bundle": Term(r"[Bb]undle", "the folder that holds the trained model."),
    "Untuned": Term(r"[Uu]ntuned (?:model|start)", "the model as it was before this training."),
    "Full and low tokens": Term(
        r"(?:[Ff]ull|[Ll]ow) tokens",
        "the two ways in which the model can read an image. With low tokens it reads about half as many, which is "
        "faster.",
    ),
    "Connector": Term(r"[Cc]onnector", "the small trained network that turns an image into tokens."),
    "LoRA": Term("LoRA", "a way to tune the language model by training only a small change to its weights."),
    "Lexical alignment": Term(
        r"[Ll]exical alignment",
        "a quick first stage, in which the connector learns to name the words of each image's texts.",
    ),
    "PORTAL": Term(
        "PORTAL",
        "a way to set the connector's starting weights, so that its tokens spread out as the language model's own "
        "words do.",
    ),
    "Embedding": Term(r"[Ee]mbeddings?", "the list of numbers by which a model represents an image or a word."),
    "Patch": Term(r"[Pp]atch(?:es)?", "a small square of an image."),
    "Principal axes": Term(
        r"[Pp]rincipal ax[ei]s", "the directions in which a set of embeddings varies, from the widest to the narrowest."
    ),
    "Blind baseline": Term(
        r"[Bb]lind", "a simple classifier that guesses the answer from the question's words, and never sees the image."
    ),
    "Zero-shot": Term(r"[Zz]ero-shot", "classifying by the classes' names alone, with no labelled images."),
    "Shot": Term(r"(?<!-)[Ss]hots?", "a labelled image that the classifier learned from."),
    "Base and new classes": Term(
        r"[Bb]ase (?:classes|and new|to new)|new classes",
        "a trial in which half of the classes, the base ones, get shots, and the new ones have only their names.",
    ),
    "H": Term(
        "H",
        "the harmonic mean of base and new accuracy, which is high only if both are. For H, an image is scored among "
        "its own half of the classes. For joint H, it is scored among all of them.",
    ),
    "Untuned adapter": Term(
        "Untuned adapter", "a small learned change to the images' embeddings, fitted with fixed settings."
    ),
    "Full-matrix adapter": Term("Full-matrix adapter", "a learned change to the embeddings, with a whole matrix."),
    "Linear probe": Term(r"[Ll]inear probe", "logistic regression on the images' embeddings."),
    "CLIP-Adapter": Term("CLIP-Adapter", "a small neural network that adjusts the images' embeddings."),
    "Tip-Adapter": Term("Tip-Adapter", "a method in which the most similar shots vote."),
    "GDA": Term("GDA", "Gaussian discriminant analysis, which fits a bell curve to each class's shots."),
    "Calibration error": Term(
        r"[Cc]alibration error",
        "the average gap between the score that an answer gets and how often such answers are right. Lower is better.",
    ),
    "Flagged": Term(
        r"[Ff]lagged", "marked as unlike any shot. That is meant to happen to about 5% of its own classes' images."
    ),
}
_PATTERNS = {name: re.compile(rf"(?<![\w.])(?:{term.pattern})\b(?!\.\w)") for name, term in TERMS.items()}
# What stands in a <bdi> is users' own text, in which a word is no term of ours.
_NOT_OUR_WORDS = re.compile(r"<bdi>.*?</bdi>|<[^>]*>", re.DOTALL)


class Glossary:
    """For one page, which is rendered from top to bottom."""

    def __init__(self) -> None:
        self._waiting = dict(_PATTERNS)

    def first_used_in(self, html: str) -> dict[str, str]:
        """The meanings of the terms that are new here, and of those that the meanings use."""
        texts, meanings = [_NOT_OUR_WORDS.sub(" ", html)], {}
        for text in texts:
            places = {name: found.start() for name, one in self._waiting.items() if (found := one.search(text))}
            for name in sorted(places, key=lambda name: places[name]):
                del self._waiting[name]
                meanings[name] = TERMS[name].meaning
                texts.append(meanings[name])
        return meanings
