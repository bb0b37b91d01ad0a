"""Selection of the images that a person should label. Other packages fill the review queue through this module only.

| Function            | Caller                  | Selects from                                                     |
|---------------------|-------------------------|------------------------------------------------------------------|
| `request_labels`    | `ask`                   | Any source, with or without a model                              |
| `run_cold_start`    | `watch`, before a model | The watched sources, by diversity                                |
| `watch_and_enqueue` | `watch`                 | The samples recorded in the last week, within the weekly budget  |
"""

from planktosift.active_learning.cold_start import run_cold_start
from planktosift.active_learning.on_demand import request_labels
from planktosift.active_learning.weekly_budget import watch_and_enqueue

__all__ = ["request_labels", "run_cold_start", "watch_and_enqueue"]
