"""The volumes of a sample table's row: imaged, filtered and concentrated, with concentration and dilution factors."""

import re
from typing import Any

from planktosift.errors import InputError
from planktosift.io.records import VOLUME_FROM_TABLE
from planktosift.io.samples.cells import RowParser, combine_aliases
from planktosift.io.tables.reader import Row

MAX_VOLUME_COLUMN_RATIO = 1.01
_ML_PER_UNIT = {"ml": 1, "ul": 1e-3, "l": 1e3, "m3": 1e6}
_UNIT_ALIASES = {"ml": "ml", "ul": "ul", "l": "l litres liters", "m3": "m3"}
_NAMES_BY_QUANTITY = {
    "volume": (
        "volume vol volume_analysed volume_analyzed analysed_volume analyzed_volume volume_imaged imaged_volume "
        "fluid_volume_imaged sample_volume_imaged acq_imaged_volume sample_volume"
    ),
    "filtered": (
        "filtered filtered_volume volume_filtered vol_filtered filtered_vol water_filtered volume_of_water_filtered "
        "filtered_water_volume net_volume tow_volume haul_volume"
    ),
    "concentrate": (
        "concentrate concentrate_volume volume_concentrate concentrated_volume volume_concentrated "
        "concentrated_sample_volume sample_concentrated_sample_volume volume_of_concentrate cod_end_volume"
    ),
}
_ML_PER_SAMPLE_SIZE_UNIT = {
    **dict.fromkeys(["ml", "millilitre", "milliliter"], 1),
    **dict.fromkeys(["l", "litre", "liter"], 1e3),
    **dict.fromkeys(["m3", "m³", "m^3", "cubic metre", "cubic meter"], 1e6),
}
# Matches a header that changes the meaning of the imaged volume, so that ignoring it would give a wrong concentration.
_PROCESSING_HEADER = re.compile(r"(?=.*(filtered|concentrate))(?=.*vol)|.*(dilution|conc[a-z]*)[\W_]*(factor|ratio\b)")

COLUMNS = {
    f"{quantity}_{unit}": combine_aliases(names, unit_aliases)
    for quantity, names in _NAMES_BY_QUANTITY.items()
    for unit, unit_aliases in _UNIT_ALIASES.items()
} | {
    "sample_size_value": (),
    "sample_size_unit": (),
    "concentration_factor": ("conc_factor", "concentration_factor_x", "times_concentrated"),
    "dilution_factor": ("dilution", "dilution_x", "dilution_factor_x", "dil_factor", "times_diluted"),
}
COLUMNS["volume_ml"] += ("ml_analyzed", "ml_analysed")


def check_volume_columns(row: Row) -> None:
    """Raise `InputError` if a column that the volume depends on has no known unit or meaning."""
    unknown_columns = [column for column in row if column not in COLUMNS]
    if column := next(filter(_PROCESSING_HEADER.match, unknown_columns), None):
        raise InputError(
            f"{row.location}: the column '{column}' has no known unit or meaning, and the volume depends on it. "
            "Name it filtered_l, concentrate_ml, concentration_factor or dilution_factor, or delete it."
        )
    volume_columns = [column for column in unknown_columns if re.match(r"vol(ume|\b|_)", column)]
    expected_columns = [f"volume_{unit}" for unit in _ML_PER_UNIT]
    if volume_columns and not any(column in row for column in expected_columns):
        raise InputError(
            f"{row.location}: the column '{volume_columns[0]}' has no known unit. "
            f"Name it {' or '.join(expected_columns)}."
        )


def parse_volumes(parser: RowParser) -> dict[str, Any]:
    """Return those of these keys that the row determines.

    Returns:
        volume_ml: The imaged volume. It is None if the sample was concentrated by an unknown factor.
        volume_factor: The millilitres of water that one imaged millilitre represents.
        haul_ml: The filtered volume.
    """
    imaged_ml = _parse_volume_ml(parser, "volume")
    filtered_ml = _parse_volume_ml(parser, "filtered")
    concentrate_ml = _parse_volume_ml(parser, "concentrate")
    concentration = _parse_factor(parser, "concentration_factor")
    dilution = _parse_factor(parser, "dilution_factor")
    if filtered_ml and concentrate_ml:
        ratio = filtered_ml / concentrate_ml
        if concentration and not _are_equal([concentration, ratio]):
            raise parser.create_error(f"its concentration factor is {concentration:g}, and its volumes give {ratio:g}")
        concentration = ratio
    volumes: dict[str, Any] = {"haul_ml": filtered_ml} if filtered_ml else {}
    if (filtered_ml or concentrate_ml) and not concentration:
        return volumes | {"volume_ml": None, "volume_from": None}
    if imaged_ml:
        volumes |= {"volume_ml": imaged_ml, "volume_from": VOLUME_FROM_TABLE}
    if concentration or dilution:
        volumes["volume_factor"] = (concentration or 1) / (dilution or 1)
    return volumes


def _are_equal(numbers: list[float]) -> bool:
    return max(numbers) <= MAX_VOLUME_COLUMN_RATIO * min(numbers)


def _parse_volume_ml(parser: RowParser, quantity: str) -> float | None:
    scale_by_column = {f"{quantity}_{unit}": scale for unit, scale in _ML_PER_UNIT.items()}
    if quantity == "volume" and "sample_size_value" in parser.cells:
        scale_by_column["sample_size_value"] = _parse_sample_size_unit(parser)
    volumes_ml = [
        volume_ml
        for column, scale in scale_by_column.items()
        if (volume_ml := parser.parse_positive_number(column, "volume", scale))
    ]
    if volumes_ml and not _are_equal(volumes_ml):
        raise parser.create_error("two columns give different volumes. Keep the one that was analysed")
    return volumes_ml[0] if volumes_ml else None


def _parse_sample_size_unit(parser: RowParser) -> float:
    unit = parser.row.get("sample_size_unit", "").lower().removesuffix("s")
    if unit not in _ML_PER_SAMPLE_SIZE_UNIT:
        raise parser.create_error(f"the sampleSizeUnit '{unit}' is no volume. Write ml, l or m3")
    return _ML_PER_SAMPLE_SIZE_UNIT[unit]


def _parse_factor(parser: RowParser, column: str) -> float | None:
    """Parse a factor such as 4 or 4x. One below 1 is rejected, because labs write those in both directions."""
    if column in parser.cells:
        parser.cells[column] = parser.cells[column].strip("xX\u00d7 ")
    factor = parser.parse_number(column)
    if factor is not None and factor < 1:
        raise parser.create_error(
            f"the {column} is {factor:g}, and must be 1 or more. Write dilution_factor 4 for one part of sample in "
            "four, and concentration_factor 4 for four parts reduced to one"
        )
    return factor
