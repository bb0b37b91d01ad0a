"""The tables, the page and the methods paragraph that `planktosift report` writes."""
