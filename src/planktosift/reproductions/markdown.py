"""Markdown tables with padded columns, which are also readable in a terminal."""

from collections.abc import Iterable, Sequence


def format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return f"## {title}\n\n" + "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines
    )
