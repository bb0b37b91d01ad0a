"""Classifying what is new, as a Prefect flow. `planktosift watch` does the same by hand."""

from pathlib import Path

from prefect import State, flow

from planktosift.services import flows


@flow(name="watch", log_prints=True)
def watch(sources: list[str] | None = None, rescore: bool = False) -> State:
    """Classify what is new, and fill the review queue.

    Args:
        sources: Folders or s3:// prefixes. By default, watch.sources in params.yaml.
        rescore: Score old files too, whatever watch.rescore says.
    """
    return flows.watch(Path(__file__).parents[1], sources, rescore)
