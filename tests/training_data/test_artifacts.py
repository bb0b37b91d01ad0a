import pandas as pd

from planktosift.training_data.artifacts import write_table_if_changed

TABLE = pd.DataFrame({"id": ["a", "b"], "extent": [1.0, float("nan")]})


def test_equal_table_keeps_file_bytes(tmp_path):
    path = tmp_path / "table.parquet"
    TABLE.to_parquet(path, compression="gzip")  # Other bytes for the same values, as another pyarrow would write.
    content = path.read_bytes()
    write_table_if_changed(TABLE, path)
    assert path.read_bytes() == content


def test_damaged_or_different_table_is_replaced(tmp_path):
    path = tmp_path / "table.parquet"
    path.write_bytes(b"damaged")
    for table in (TABLE, TABLE.assign(extent=2.0), TABLE.assign(reason="audit")):
        write_table_if_changed(table, path)
        assert pd.read_parquet(path).equals(table)
