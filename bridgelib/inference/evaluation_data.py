"""Read the rows that a bundle is to be scored on. This needs no torch, so a mistake is reported at once."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from bridgelib.adapter.anchors import Anchors
from bridgelib.captioning.files import needs_question
from bridgelib.core.errors import BridgeError
from bridgelib.data.class_names import matching_labels
from bridgelib.data.corpus import Corpus
from bridgelib.data.fingerprints import Fingerprints
from bridgelib.data.prepare import prepare
from bridgelib.data.record import Reading
from bridgelib.data.settings import DataSettings
from bridgelib.data.sources import read_source
from bridgelib.inference.bundle import (
    ANCHORS_FILE,
    CAPTIONER,
    CLASSIFIER,
    MANIFEST,
    kind_of,
    read_manifest,
)

_KINDS = {"captions": CAPTIONER, "classes": CLASSIFIER}
_CLASSES_NAMED = 5


@dataclass(frozen=True)
class EvaluationData:
    bundle: Path
    task: str  # captions or classes
    corpus: Corpus  # Every image is in test, and labels are spelled as the bundle spells them.
    images: Path  # the folder that the corpus's file names start from
    fingerprints: Fingerprints  # of the bundle's training images
    new_classes: dict[str, str] = field(default_factory=dict)  # the name of each label that the bundle lacks


def read_evaluation_data(bundle: Path, task: str, settings: DataSettings, unpacked: Path) -> EvaluationData:
    """Images that come inside another file are written into `unpacked`."""
    _require_kind(bundle, task)
    source = read_source(Path(getattr(settings, task)), Reading(task, settings, unpacked, all_test=True))
    corpus = prepare(source).corpus
    data = EvaluationData(bundle, task, corpus, Path(source.root), Fingerprints.load(bundle))
    if task == "classes":
        return _with_own_labels(data, source.name)
    if needs_question(bundle) and (bare := sum(not row.question for row in corpus.texts)):
        raise BridgeError(
            f"{bundle} was trained only on questions, and {bare:,} rows of {source.name} have none. Give every row "
            "a question, or name the column with data.columns.question."
        )
    return data


def _require_kind(bundle: Path, task: str) -> None:
    if (bundle / MANIFEST).is_file() and (kind := kind_of(bundle)) != _KINDS[task]:
        (other,) = _KINDS.keys() - {task}
        raise BridgeError(f"{bundle} is a {kind.name}. Give it --{other}, or give --{task} a {_KINDS[task].name}.")
    read_manifest(_KINDS[task], bundle)


def _with_own_labels(data: EvaluationData, source: str) -> EvaluationData:
    given, known = data.corpus.notes["names"], Anchors.load(data.bundle / ANCHORS_FILE).names
    own = matching_labels(given, known)
    # A folder of images without labels reads as one class, which is named after the folder.
    if not own and len(given) == 1:
        raise BridgeError(
            f'{source} has only the class "{min(given)}", which {data.bundle} does not know. Put the images in '
            f"folders named after its classes, such as {', '.join(list(known)[:_CLASSES_NAMED])}, or give a table "
            "of image and label."
        )
    texts = [row._replace(text=own.get(row.text, row.text)) for row in data.corpus.texts]
    new = {label: name for label, name in given.items() if label not in own}
    return replace(data, corpus=replace(data.corpus, texts=texts), new_classes=new)
