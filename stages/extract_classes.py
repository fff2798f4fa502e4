"""Encode the labelled images. The adapter needs only their pooled embeddings."""

from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from bridgelib.pipeline.steps.extraction import Settings, extract_task


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    return extract_task(paths.CLASSES, settings, job, patches=False)


if __name__ == "__main__":
    main()
