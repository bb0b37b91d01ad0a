"""Scoring on a Ray cluster."""

import logging
import os
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from planktosift.errors import ConfigurationError, JobError
from planktosift.inference.classifier import Classifier
from planktosift.inference.driver import Driver, WaitForResults
from planktosift.inference.shards import (
    BundleFiles,
    RequestedOutputs,
    ShardResults,
    load_worker_classifier,
    score_shard,
)
from planktosift.parallel import count_usable_cores


def check_ray_installed() -> None:
    if not find_spec("ray"):
        raise ConfigurationError("--engine ray needs Ray. Install Planktosift with its extra [ray].")


@contextmanager
def open_ray_driver(classifier: Classifier) -> Generator[Driver]:
    """Yield a driver for the cluster at RAY_ADDRESS, or for a new local cluster if that is not set."""
    with _connect_to_cluster() as ray:
        task = ray.remote(_score_shard)
        # Ray does not resolve an object reference inside a list, so each worker fetches the bundle only once.
        bundle_references = [ray.put(BundleFiles.from_classifier(classifier))]

        def submit_shard(payloads: bytes, requested: RequestedOutputs) -> WaitForResults:
            return partial(ray.get, task.remote(payloads, requested, bundle_references))

        yield Driver(submit_shard, worker_count=max(1, int(ray.cluster_resources().get("CPU", 1))))


@contextmanager
def _connect_to_cluster() -> Generator[Any]:
    """Initialize Ray, and yield its module."""
    address = os.environ.get("RAY_ADDRESS", "local")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0")
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On every platform, this binds Ray to loopback.
    import ray

    initialize_ray = partial(ray.init, address, logging_level=logging.ERROR, log_to_driver=False)
    with ExitStack() as stack:
        if address == "local":
            # Without this file in HOME, a new head node queries cloud metadata addresses, even with usage stats off.
            temporary_home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            Path(temporary_home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
            original_home = str(Path.home())
            os.environ["HOME"] = temporary_home
            try:
                initialize_ray(include_dashboard=False, num_cpus=count_usable_cores())
            finally:
                os.environ["HOME"] = original_home
        else:
            try:
                initialize_ray()
            except ConnectionError as error:
                raise JobError(f"Cannot join Ray at {address}: {error} Or unset RAY_ADDRESS.") from error
        stack.callback(ray.shutdown)
        yield ray


@lru_cache(maxsize=1)
def _load_classifier(bundle_reference: Any) -> Classifier:
    import ray

    files = ray.get(bundle_reference)
    with tempfile.TemporaryDirectory() as directory:
        files.write_files(Path(directory))
        return load_worker_classifier(Path(directory), files.version)


def _score_shard(payloads: bytes, requested: RequestedOutputs, bundle_references: list[Any]) -> ShardResults | None:
    return score_shard(_load_classifier(*bundle_references), payloads, requested)
