"""Encode the captioned images: patch features and pooled embeddings."""

from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from stages.extraction import Settings, extract_corpus


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    return extract_corpus(
        settings, job, paths.CAPTION_CORPUS, paths.CAPTION_IMAGES, paths.CAPTION_FEATURES, patches=True
    )


if __name__ == "__main__":
    main()
