import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from planktosift.io.tables.writer import write_csv
from planktosift.reporting.counts.table_files import write_table

ROWS = st.lists(st.tuples(st.text(st.sampled_from("a,\"\r\n=' é")), st.integers(), st.none() | st.floats(1e-4, 1e9)))


@given(ROWS)
def test_write_table_matches_csv_module(tmp_path_factory, rows):
    directory = tmp_path_factory.getbasetemp()
    columns = ["text", "integer", "amount"]
    write_table(directory / "actual.csv", pd.DataFrame(rows, columns=columns).astype({"amount": float}))
    write_csv(directory / "expected.csv", columns, rows, bom=any("é" in row[0] for row in rows))
    assert (directory / "actual.csv").read_bytes() == (directory / "expected.csv").read_bytes()
