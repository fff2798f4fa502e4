"""Name the captioner's start and models exactly, download them, check that the texts fit, and choose the recipe."""

from bridgelib.captioning.preflight import require_texts_fit
from bridgelib.captioning.recipe import around_epochs, recipe_for
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import paths
from bridgelib.pipeline.inputs import images_folder
from bridgelib.pipeline.params import read_params
from bridgelib.pipeline.stage import Job, stage
from bridgelib.pipeline.start import BUNDLE, RECIPE_FORMAT
from bridgelib.pipeline.steps.pairing import Settings, pair


@stage
def main(settings: Settings, job: Job) -> None:
    found, corpus, root = pair(settings), Corpus.load(paths.CAPTION_CORPUS), images_folder(paths.CAPTIONS)
    connector, longest_answer = found.connector, settings.decode.max_tokens
    require_texts_fit(corpus, root, connector.encoder, connector.module, found.prompter, found.lm, longest_answer)
    connector.lm.save(paths.LM)
    connector.encoder.save(paths.CAPTION_ENCODER)
    found.start.save(paths.START)
    recipe = recipe_for(corpus.texts_of("train"), pretrained=connector.is_pretrained, has_lora=found.has_lora)
    if found.start.kind == BUNDLE:
        recipe = recipe | {"prompt.text": found.prompter.text}
    epochs = (read_params()[section]["epochs"] for section in ("train", "lora"))  # as written, which may be auto
    RECIPE_FORMAT.save_json(paths.RECIPE, around_epochs(recipe, *epochs, fresh=found.start.is_fresh))


if __name__ == "__main__":
    main()
