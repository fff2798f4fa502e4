"""Read, check and split the captioned images."""

from bridgelib.data.demo.scenes import draw_scenes
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage
from bridgelib.pipeline.steps.preparation import Settings, prepare_task


@stage
def main(settings: Settings, job: Job) -> Metrics:
    return prepare_task(paths.CAPTIONS, settings.data, lambda folder: draw_scenes(folder, settings.data.seed))


if __name__ == "__main__":
    main()
