"""A round of learning, as a Prefect flow. `planktosift learn` does the same by hand."""

from pathlib import Path

from prefect import State, flow

from planktosift.services import flows


@flow(name="learn", log_prints=True)
def learn(when_full: bool = True) -> State:
    """Train on the new answers, starting from the champion, and put the result to the gate.

    Args:
        when_full: Wait for ask.buffer new labels. Turn it off to learn from any that there are.
    """
    return flows.learn(Path(__file__).parents[1], when_full)
