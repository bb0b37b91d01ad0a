"""Reading and writing of CSV and .xlsx tables, and parsing of their cell values."""
