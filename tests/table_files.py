"""Builders of tables in the forms in which users save them."""

import io

import openpyxl

CSV_ENCODERS = {
    "clean": str.encode,
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "upper-case header": lambda text: text.replace(header := text.splitlines()[0], header.upper()).encode(),
    "blank rows": lambda text: text.replace("\n", "\n\n,\n").encode(),
    "title": lambda text: f"Survey 2024\n\n{text}".encode(),
}


def make_workbook(*sheets):
    """Return the bytes of an .xlsx workbook. Each of `sheets` is a list of rows."""
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    workbook.save(stream)
    return stream.getvalue()
