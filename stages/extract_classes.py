"""Encode the labelled images. The adapter needs only their pooled embeddings."""

from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from stages.extraction import Settings, extract_corpus


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    return extract_corpus(settings, job, paths.CLASS_CORPUS, paths.CLASS_IMAGES, paths.CLASS_FEATURES, patches=False)


if __name__ == "__main__":
    main()
