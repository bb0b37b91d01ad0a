"""The stored form of a sample's estimate: sums over its objects. Samples are pooled by adding them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.abundance.classes import CountClasses
from planktosift.abundance.objects import SampleObjects, get_column
from planktosift.abundance.sample_posterior import SamplePosterior
from planktosift.statistics.carbon import compute_carbon_pg
from planktosift.statistics.intervals import Interval, compute_count_interval, compute_model_spread
from planktosift.statistics.poisson import add_sampling_error, compute_poisson_interval
from planktosift.statistics.posterior import MEMBER_COUNT

MM3_PER_UM3 = 1e-9
UG_PER_PG = 1e-6
MIN_DIAMETER_UM = 1
# The order is a stored format. An amount is the sum over objects of probability x weight, where the weight undoes any
# splitting of the sample, and may be multiplied by the object's biovolume or carbon. `variance` is the sum of
# p (1 - p), and `below` and `above` are the ensemble's spread around the point estimate.
SUM_NAMES = (
    *("count", "weighted_count", "by_people", "unanswered"),
    *("expected", "variance", "below", "above"),
    *("adjusted", "adjusted_squares"),
    *("biovolume_mm3", "biovolume_mm3_squares", "biovolume_mm3_variance", "biovolume_mm3_below", "biovolume_mm3_above"),
    *("carbon_ug", "carbon_ug_squares", "carbon_ug_variance", "carbon_ug_below", "carbon_ug_above"),
)
_SIZE_AMOUNTS = ("biovolume_mm3", "carbon_ug")


def compute_sums(
    posterior: SamplePosterior, classes: CountClasses, pixel_sizes: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return an array of shape (SUM_NAMES, rows). `pixel_sizes` has each object's in micrometres, or NaN."""
    objects = posterior.objects
    is_answered = objects.answers >= 0
    weights = get_column(objects, "weight", 1)[:, None]
    volumes = get_column(objects, "biovolume") * pixel_sizes**3
    labels = np.where(is_answered, objects.answers, objects.verdicts)
    indicators = _append_groups(np.eye(len(classes.columns), dtype=np.float32)[labels], classes)
    probabilities = _append_groups(posterior.probabilities, classes)
    sums = {
        "count": indicators.sum(0),
        "weighted_count": (indicators * weights).sum(0),
        "by_people": indicators[is_answered].sum(0),
        "unanswered": np.full(len(classes.kinds), (~is_answered).sum()),
        "expected": probabilities.sum(0, float),
        "variance": (probabilities * (1 - probabilities)).clip(min=0).sum(0, float),
        "adjusted": (probabilities * weights).sum(0),
        "adjusted_squares": (probabilities * np.square(weights)).sum(0),
    }
    values_by_amount = {
        "biovolume_mm3": weights * volumes[:, None] * MM3_PER_UM3,
        "carbon_ug": weights * _compute_carbon(classes, volumes) * UG_PER_PG,
    }
    for name, values in values_by_amount.items():
        sums |= _sum_amount(name, posterior.probabilities, values, classes)

    deviations = {name: np.zeros((MEMBER_COUNT, len(classes.columns))) for name in ("expected", *_SIZE_AMOUNTS)}
    for indices, members in posterior.iter_members():
        differences = members - members[0]
        deviations["expected"] += differences.sum(1)
        for name, values in values_by_amount.items():
            if not np.isnan(sums[name]).all():
                deviations[name] += (differences * np.nan_to_num(values[indices]).astype(np.float32)).sum(1)
    for name, deviation in deviations.items():
        prefix = "" if name == "expected" else f"{name}_"
        member_totals = sums[name] + _append_groups(deviation, classes)
        sums[f"{prefix}below"], sums[f"{prefix}above"] = compute_model_spread(member_totals)
    return np.array([sums[name] for name in SUM_NAMES], np.float32)


def compute_spectrum(
    objects: SampleObjects, organism_probabilities: NDArray[np.float32], pixel_sizes: NDArray[np.float64]
) -> list[list[float]]:
    """Return, for each doubling of the diameter, its lower bound (um), its organisms and their biovolume (mm3)."""
    diameters = get_column(objects, "diameter") * pixel_sizes
    if not len(diameters) or np.isnan(diameters).any():
        return []
    weights = organism_probabilities * get_column(objects, "weight", 1)
    volumes = get_column(objects, "biovolume") * pixel_sizes**3 * MM3_PER_UM3
    bins = np.log2(diameters.clip(min=MIN_DIAMETER_UM) / MIN_DIAMETER_UM).astype(int)
    lower_bounds = MIN_DIAMETER_UM * 2.0 ** np.arange(bins.max() + 1)
    table = np.column_stack([lower_bounds, np.bincount(bins, weights), np.bincount(bins, weights * volumes)])
    return table[bins.min() :].tolist()


def compute_count_table(sums: Mapping[str, NDArray[Any]], litres: NDArray[np.float64]) -> pd.DataFrame:
    """Return counts, concentrations and their intervals. Where `litres` is NaN, so are the concentrations."""
    sums = {name: values.astype(float) for name, values in sums.items()}
    counts = sums["expected"]
    interval = compute_count_interval(
        counts,
        sums["variance"],
        sums["below"],
        sums["above"],
        answered=sums["by_people"],
        unanswered=sums["unanswered"],
    )
    raw_columns = _name_columns("count", sums["count"], compute_poisson_interval(sums["count"]))

    mean_weights = _divide(sums["adjusted"], counts, 1)
    weighted_interval = Interval(interval.low * mean_weights, interval.high * mean_weights)
    # Objects of unequal weight vary as a smaller number of objects would, each of the weight sum(w^2) / sum(w).
    units = _divide(sums["adjusted_squares"], sums["adjusted"], 1)
    amounts = _name_columns(
        "adjusted", sums["adjusted"], add_sampling_error(sums["adjusted"], weighted_interval, units)
    )
    raw_weights = _divide(sums["weighted_count"], sums["count"], 1)
    amounts |= {name: values * raw_weights for name, values in raw_columns.items()}
    for name in _SIZE_AMOUNTS:
        units = _divide(sums[f"{name}_squares"], sums[name], 0).clip(min=1e-30)
        low, high = compute_count_interval(
            sums[name] / units,
            sums[f"{name}_variance"] / units**2,
            sums[f"{name}_below"] / units,
            sums[f"{name}_above"] / units,
            answered=np.zeros_like(counts),
            unanswered=np.where(sums["unanswered"] > 0, np.inf, sums[name] / units),
        )
        is_complete = sums["unanswered"] == 0
        bounds = Interval(np.where(is_complete, sums[name], low * units), high * units)
        amounts |= _name_columns(name, sums[name], add_sampling_error(sums[name], bounds, units))
    concentrations = {f"{name}_per_l": values / litres for name, values in amounts.items()}
    return pd.DataFrame(_name_columns("adjusted", counts, interval) | raw_columns | concentrations)


def _sum_amount(
    name: str, probabilities: NDArray[np.float32], values: NDArray[np.float64], classes: CountClasses
) -> dict[str, NDArray[Any]]:
    """Sum `values`, of shape (objects, 1 or columns), weighted by `probabilities`.

    The sums of a class are NaN if the value of any of its objects is, and so are those of its groups.
    """
    keys = name, f"{name}_squares", f"{name}_variance"
    is_missing = np.isnan(values)
    if len(values) and is_missing.all():
        return dict.fromkeys(keys, np.full(len(classes.kinds), np.nan))
    is_undefined = (is_missing & (probabilities > 0)).any(0) | (is_missing.all(0) & bool(len(values)))
    nan_mask = np.where(_append_groups(is_undefined[None].astype(np.float32), classes)[0] > 0, np.nan, 0)
    values = np.where(is_missing, 0, values)
    means = _append_groups(probabilities * values, classes)
    squares = _append_groups(probabilities * np.square(values), classes)
    variances = (squares - np.square(means)).clip(min=0)
    return {key: nan_mask + terms.sum(0) for key, terms in zip(keys, (means, squares, variances), strict=True)}


def _append_groups(table: NDArray[Any], classes: CountClasses) -> NDArray[Any]:
    """Append to `table`, which has a column for each class, a column for each group with its members' sum."""
    return np.column_stack([table, table @ classes.membership]) if classes.groups else table


def _compute_carbon(classes: CountClasses, volumes_um3: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the picograms that each object would hold in each class, with shape (objects, columns)."""
    table = np.full((len(volumes_um3), len(classes.columns)), np.nan)
    for column, carbon in enumerate(classes.carbon):
        if carbon is not None:
            table[:, column] = compute_carbon_pg(carbon, volumes_um3) if isinstance(carbon, str) else carbon
    return table


def _divide(numerators: NDArray[Any], denominators: NDArray[Any], default: float) -> NDArray[np.float64]:
    return np.divide(numerators, denominators, out=np.full(numerators.shape, float(default)), where=denominators > 0)


def _name_columns(name: str, values: NDArray[Any], interval: Interval) -> dict[str, NDArray[Any]]:
    return {name: values, f"{name}_low": interval.low, f"{name}_high": interval.high}
