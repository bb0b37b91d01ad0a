import csv
import io
from datetime import date

from hypothesis import given
from hypothesis import strategies as st

from planktosift.io.tables import values
from planktosift.io.tables.reader import read_rows
from planktosift.io.tables.writer import escape_formula, unescape_formula

CELLS = st.text("ab,;\t\"'=-é0 ", max_size=8).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]))
def test_csv_round_trip(expected_rows, separator, line_terminator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_terminator).writerows([("id", "label"), *expected_rows])
    rows = read_rows(io.BytesIO(text.getvalue().encode()), "table", {"id": (), "label": ()})
    assert [(row["id"], row["label"]) for row in rows] == expected_rows


@given(st.text("'=+-@a\t", max_size=5))
def test_formula_escaping_round_trip(text):
    assert not escape_formula(text).startswith(("=", "+", "-", "@", "\t"))
    assert unescape_formula(escape_formula(text)) == text


@given(st.decimals(-(10**7), 10**7, places=2), st.sampled_from([".,", ",.", ", "]))
def test_parse_number_separators(expected, separators):
    text = f"{expected:,.2f}".translate(str.maketrans(".,", separators))
    assert values.parse_number(text, values.infer_decimal_mark([text])) == float(expected)


@given(
    st.dates(date(1900, 1, 1), date(2100, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d %b %Y"]),
)
def test_parse_timestamp_formats(expected, date_format):
    text = expected.strftime(date_format)
    assert values.parse_timestamp(text, values.infer_day_first([text])) == expected.isoformat()
