"""Write metrics.json, the plots' data and the HTML report."""

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.formats import write_json
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import paths
from bridgelib.pipeline.inputs import images_folder
from bridgelib.pipeline.params import Params
from bridgelib.pipeline.stage import Job, stage
from bridgelib.report import results
from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings
from bridgelib.report.page import write_page


@stage
def main(settings: Params, job: Job) -> None:
    captions = classes = None
    backbones = {"encoder": Backbone.load(paths.ENCODER)}
    if settings.data.uses(settings.data.captions):
        backbones["language model"] = Backbone.load(paths.LM)
        align, train, lora = map(results.CURVE.load_json, (paths.ALIGN_CURVE, paths.TRAIN_CURVE, paths.LORA_CURVE))
        captions = CaptionFindings(
            Corpus.load(paths.CAPTION_CORPUS),
            images_folder(paths.CAPTIONS),
            results.CAPTION_RESULTS.load_json(paths.CAPTION_RESULTS),
            curves=align | train | lora,
            vision=Spectrum.load(paths.VISION_STATS),
            language=Spectrum.load(paths.LANGUAGE_STATS),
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
    write_page(findings, paths.REPORT)


if __name__ == "__main__":
    main()
