"""The precision of the count table, which all reports and exports share."""

import pandas as pd

from planktosift.io.numbers import round_significant

# Counts have one decimal. One that rounds to zero also gets a concentration of zero.
MIN_COUNT = 0.05


def round_counts(counts: pd.DataFrame) -> pd.DataFrame:
    """Round counts to one decimal, and concentrations to five significant digits."""
    count_columns = [f"{name}{bound}" for name in ("adjusted", "count") for bound in ("", "_low", "_high")]
    rounded = counts.round(dict.fromkeys(count_columns, 1))
    is_negligible = counts.adjusted < MIN_COUNT
    for name in (name for name in counts if name.endswith("_per_l")):
        is_nonzero = ~is_negligible | name.startswith(("count", "adjusted_high"))
        if "_high" in name:
            is_nonzero |= counts.adjusted_high >= MIN_COUNT
        rounded[name] = round_significant(counts[name].to_numpy() * is_nonzero.to_numpy())
    return rounded
