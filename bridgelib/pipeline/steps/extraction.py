"""What the two extraction stages do."""

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import image_paths, load_images
from bridgelib.data.features.extraction import extract, pool_key
from bridgelib.data.features.store import FeatureStore
from bridgelib.pipeline import paths, work
from bridgelib.pipeline.code import encoding_key
from bridgelib.pipeline.inputs import images_folder, unlabelled_paths
from bridgelib.pipeline.stage import Job, Metrics


def extract_task(task: paths.Task, spec: EncoderSpec, settings: RuntimeSettings, job: Job, *, patches: bool) -> Metrics:
    images = image_paths(load_images(task.corpus), images_folder(task), unlabelled_paths(task))
    runtime, code = take_over_process(settings, job.ranks), encoding_key()
    encoded = extract(images, spec, runtime, task.features, work.FEATURE_POOL / code, patches=patches)
    if job.ranks.is_main:
        shards = [shard["md5"] for shard in FeatureStore(task.features).shards]
        pool = f"{code}/{pool_key(spec, runtime, patches=patches)}"
        work.ENCODING.save_json(task.encoding, {"pool": pool, "shards": shards})
    return {"images": len(images), "encoded": encoded}
