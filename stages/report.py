"""Write metrics.json, the plots' data and the HTML report."""

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.formats import is_off, write_json
from bridgelib.data.corpus import Corpus
from bridgelib.inference.start import Start
from bridgelib.pipeline import paths
from bridgelib.pipeline.inputs import images_folder
from bridgelib.pipeline.params import Params
from bridgelib.pipeline.stage import Job, stage
from bridgelib.report import results
from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings
from bridgelib.report.page import write_page
from bridgelib.report.predictions import write_predictions


@stage
def main(settings: Params, job: Job) -> None:
    captions = classes = None
    backbones = {} if is_off(paths.ENCODER) else {"encoder": Backbone.load(paths.ENCODER)}
    if settings.data.uses(settings.data.captions):
        backbones["language model"], fresh = Backbone.load(paths.LM), Start.load(paths.START).is_fresh
        captions = CaptionFindings(
            Corpus.load(paths.CAPTION_CORPUS),
            images_folder(paths.CAPTIONS),
            results.CAPTION_RESULTS.load_json(paths.CAPTION_RESULTS),
            results.load_curves(paths.ALIGN_CURVE, paths.TRAIN_CURVE, paths.LORA_CURVE),
            (Spectrum.load(paths.VISION_STATS), Spectrum.load(paths.LANGUAGE_STATS)) if fresh else None,
        )
    if settings.data.uses(settings.data.classes):
        classes = ClassFindings(
            Corpus.load(paths.CLASS_CORPUS),
            images_folder(paths.CLASSES),
            results.CLASS_RESULTS.load_json(paths.CLASS_RESULTS),
        )
    findings = Findings(captions, classes, backbones, job.params)
    write_json(paths.METRICS, findings.metrics())
    findings.write_plots(paths.PLOTS)
    write_predictions(classes, paths.PREDICTIONS)
    write_page(findings, paths.REPORT)


if __name__ == "__main__":
    main()
