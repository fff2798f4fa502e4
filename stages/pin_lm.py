"""Name the captioner's start and models exactly, download them, check that the texts fit, and choose the recipe."""

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.estimate import say_how_long
from bridgelib.core.runtime import Runtime
from bridgelib.data.corpus import Corpus
from bridgelib.inference.pairing import PairingSettings as Settings
from bridgelib.inference.pairing import pair
from bridgelib.pipeline import paths
from bridgelib.pipeline.inputs import images_folder
from bridgelib.pipeline.params import checked_params, read_params
from bridgelib.pipeline.presets import project_presets
from bridgelib.pipeline.stage import Job, stage
from bridgelib.pipeline.start import RECIPE_FORMAT, bundle_folder


@stage
def main(settings: Settings, job: Job) -> None:
    corpus, data, folder = Corpus.load(paths.CAPTION_CORPUS), checked_params().data, bundle_folder(settings.init)
    shared = data.uses(data.classes)
    found = pair(settings, project_presets(), folder, lambda: Backbone.load(paths.ENCODER), shared=shared)
    found.require_fit(corpus, images_folder(paths.CAPTIONS), settings.decode)
    found.connector.lm.save(paths.LM)
    found.connector.encoder.save(paths.CAPTION_ENCODER)
    found.start.save(paths.START)
    recipe = found.recipe(corpus, *(read_params()[section]["epochs"] for section in ("train", "lora")))
    RECIPE_FORMAT.save_json(paths.RECIPE, recipe)
    params = checked_params(recipe)  # These decide no output.
    runtime = Runtime.choose(params.runtime)
    say_how_long(corpus, found.connector, found.prompter, params, runtime, fresh=found.start.is_fresh)


if __name__ == "__main__":
    main()
