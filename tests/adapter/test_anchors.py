import numpy as np
import pytest
import transformers

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.settings import AnchorSettings
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.core.errors import BridgeError
from bridgelib.data.class_names import readable_names
from tests.tiny import FP32


@pytest.mark.parametrize(("kind", "tower"), [("fixed", "SiglipTextModel"), ("naflex", "Siglip2TextModel")])
def test_the_text_tower_reads_lower_case_padded_to_64_without_a_mask(models, kind, tower):
    backbone, texts = models.encoder(kind).backbone, ["A Red Picture", "قطة", "long " * 99]
    ids = backbone.pretrained(transformers.AutoTokenizer)(
        [text.lower() for text in texts],
        padding="max_length",
        padding_side="right",
        max_length=64,
        truncation=True,
        return_tensors="pt",
    ).input_ids
    expected = backbone.frozen(getattr(transformers, tower))(ids).pooler_output
    np.testing.assert_allclose(TextEncoder(backbone, FP32).encode(texts), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["golden_retriever", "SeaLake", "iPhone"], ["golden retriever", "Sea Lake", "iPhone"]),
        (["001.Black_footed_Albatross", "002.Laysan_Albatross"], ["Black footed Albatross", "Laysan Albatross"]),
        (["n02085620-Chihuahua", "n02086079-Pekinese"], ["Chihuahua", "Pekinese"]),
        (["قطة_سوداء", "007", "01_cat"], ["قطة سوداء", "007", "01 cat"]),
        (["2_euros", "5_dollars"], ["2 euros", "5 dollars"]),
        (["01_star", "02_star"], ["01 star", "02 star"]),
    ],
)
def test_folder_names_become_words(labels, names):
    assert readable_names(labels) == names


def test_a_name_stays_text_and_each_template_counts_equally():
    seen = []

    def encode(texts):
        seen.extend(texts)
        return np.array([[9.0, 0.0], [0.0, 1.0]])

    anchors = Anchors.of({"x": "{0} {}"}, ["a {}.", "{name} {}"], None, encode)
    assert seen == ["a {0} {}.", "{name} {0} {}"]
    assert anchors.vectors.tolist() == [[0.5, 0.5]]


def test_a_template_needs_a_place_for_the_name():
    with pytest.raises(BridgeError, match="anchors.templates"):
        AnchorSettings(["a photo"])
