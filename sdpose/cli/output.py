"""Terminal output that several commands share."""

from collections.abc import Mapping, Sequence


def print_table(rows: Sequence[Sequence[str]], legend: Mapping[str, str] | None = None) -> None:
    """Print `rows`, the first being the header, and below them the `legend` of headings and descriptions."""
    from tabulate import tabulate

    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    print(tabulate(cells, "firstrow", disable_numparse=True, colalign=["left"] + ["right"] * (len(rows[0]) - 1)))
    for heading, description in (legend or {}).items():
        print(f"  {heading}: {description}")


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with unprintable characters escaped, so that a name from a file cannot control a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))
