"""Settings for the whole process that must come before torch is imported. For programs, not for library calls."""

import atexit
import gc
import os


def start_quickly() -> None:
    # Importing torch and transformers makes a million objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks Linux for huge pages, so there are fewer faults
    # oneDNN keeps kernels for 1,024 shapes, and batches keep bringing new ones. Scattered through the heap, they
    # stopped freed memory from being used again, which cost training 1.5 GB.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "32")
