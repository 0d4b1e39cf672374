"""Garbage collector settings for processes that allocate many objects and few reference cycles."""

import atexit
import gc


def reduce_collection_frequency(threshold: int) -> None:
    """Exempt existing objects from collection, and collect once per `threshold` allocations."""
    gc.freeze()
    gc.set_threshold(threshold)
    # Frozen cycles are never freed, which torch's extension modules report at exit as leaks.
    atexit.register(gc.unfreeze)
