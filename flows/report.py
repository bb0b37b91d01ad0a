"""The time series, as a Prefect flow. `planktosift report` does the same by hand."""

from pathlib import Path

from prefect import State, flow

from planktosift.services import flows


@flow(name="report", log_prints=True)
def report(model: str = "champion") -> State:
    """Write the counts of every watched sample, and a page that shows them over time.

    Args:
        model: The alias or version whose series to report.
    """
    return flows.report(Path(__file__).parents[1], model)
