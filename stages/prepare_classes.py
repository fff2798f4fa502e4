"""Read, check and split the labelled images."""

from bridgelib.data.demo.digits import write_digits
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage
from bridgelib.pipeline.steps.preparation import Settings, prepare_task


@stage
def main(settings: Settings, job: Job) -> Metrics:
    return prepare_task(paths.CLASSES, settings.data, write_digits)


if __name__ == "__main__":
    main()
