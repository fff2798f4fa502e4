"""Write metrics.json, the plots' data and the HTML report."""

from bridgelib.evaluation import results

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.formats import write_json
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import links, paths
from bridgelib.pipeline.all_params import Settings
from bridgelib.pipeline.declaration import is_off
from bridgelib.pipeline.stage import Job, joining_stage
from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings
from bridgelib.report.page import write_page


@joining_stage
def main(settings: Settings, job: Job) -> None:
    captions = classes = None
    backbones = {"encoder": Backbone.load(paths.ENCODER)}
    if not is_off(paths.CAPTION_RESULTS):
        backbones["language model"] = Backbone.load(paths.LM)
        align, train, lora = map(results.CURVE.load_json, (paths.ALIGN_CURVE, paths.TRAIN_CURVE, paths.LORA_CURVE))
        captions = CaptionFindings(
            Corpus.load(paths.CAPTION_CORPUS),
            links.folder(paths.CAPTION_IMAGES),
            results.CAPTION_RESULTS.load_json(paths.CAPTION_RESULTS),
            curves=align | train | lora,
            vision=Spectrum.load(paths.VISION_STATS),
            language=Spectrum.load(paths.LANGUAGE_STATS),
        )
    if not is_off(paths.CLASS_RESULTS):
        classes = ClassFindings(
            Corpus.load(paths.CLASS_CORPUS),
            links.folder(paths.CLASS_IMAGES),
            results.CLASS_RESULTS.load_json(paths.CLASS_RESULTS),
        )
    findings = Findings(captions, classes, backbones, job.params)
    write_json(paths.METRICS, findings.metrics())
    findings.write_plots(paths.PLOTS)
    write_page(findings, paths.REPORT)


if __name__ == "__main__":
    main()
