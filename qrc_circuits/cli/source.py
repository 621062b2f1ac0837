"""The options for reading a file, and loading the SOURCE of a command."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    import pandas as pd

BUILT_IN = ("santa-fe", "mackey-glass", "lorenz")


def _option(name: str, text: str) -> Any:
    return Option(name, help=text, rich_help_panel="Reading a file", show_default=False)


Columns = Annotated[
    list[str] | None, _option("--column", "A series' name or position from 1. Repeatable.")
]
Missing = Annotated[
    list[str] | None, _option("--missing", "A marker of missing values, like -99.99. Repeatable.")
]
Keep = Annotated[
    list[float] | None, _option("--keep", "A real value that looks like a marker. Repeatable.")
]
Group = Annotated[
    list[str] | None, _option("--group", "A column that labels separate series. Repeatable.")
]
Sheet = Annotated[str | None, _option("--sheet", "A worksheet's name or position from 1.")]
DateColumns = Annotated[
    list[str] | None, _option("--date-column", "The column of dates. Repeat for year, month, ...")
]
DateOrder = Annotated[str | None, _option("--date-order", "dmy, mdy or ymd, for 01/02/03.")]
Timezone = Annotated[str | None, _option("--timezone", "The times' zone, like Europe/Paris.")]
Undated = Annotated[bool, _option("--undated", "Take the rows as consecutive steps.")]
Duplicates = Annotated[
    str | None, _option("--duplicates", "first, last, mean or sum, for rows with the same time.")
]
Decimal = Annotated[str | None, _option("--decimal", "The decimal mark: point or comma.")]
Separator = Annotated[str | None, _option("--separator", "One character, tab, space or none.")]
HeaderLine = Annotated[int | None, _option("--header-line", "The line of names; 0 for none.")]
Encoding = Annotated[str | None, _option("--encoding", "The text's encoding, like cp1252.")]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. The fields are the arguments of ``read_table``."""

    columns: Columns = None
    missing: Missing = None
    keep: Keep = None
    group: Group = None
    sheet: Sheet = None
    date_column: DateColumns = None
    date_order: DateOrder = None
    timezone: Timezone = None
    undated: Undated = False
    duplicates: Duplicates = None
    decimal: Decimal = None
    separator: Separator = None
    header_line: HeaderLine = None
    encoding: Encoding = None


def with_options(name: str, gather: Callable[..., Any], command: Callable[..., Any]) -> Any:
    """Show a command's parameter ``name`` to Typer as those of ``gather``, whose result it gets."""
    shared, own = inspect.signature(gather).parameters, inspect.signature(command).parameters
    parameters = [
        p.replace(kind=p.KEYWORD_ONLY) for p in {**shared, **own}.values() if p.name != name
    ]

    @wraps(command)
    def gathered(**arguments: Any) -> Any:
        arguments[name] = gather(**{key: arguments.pop(key) for key in shared})
        return command(**arguments)

    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered


with_read_options = partial(with_options, "reading", ReadOptions)
"""Gives a command one option for each field of its ``reading: ReadOptions``."""


def load_source(
    source: str, options: ReadOptions, points: int | None, extra_columns: Sequence[str] = ()
) -> "pd.DataFrame":
    """Load a built-in series or a file.

    Parameters
    ----------
    source : str
        A data set's name or a path.
    options : ReadOptions
        How to read a file.
    points : int or None
        Keep only the oldest so many rows of each series.
    extra_columns : sequence of str
        Covariates to read as well.

    Returns
    -------
    DataFrame
        The targets, then the ``extra_columns`` in their order, under the file's own names.
    """
    import pandas as pd

    from qrc_circuits.checks import one_of
    from qrc_circuits.series.datasets import lorenz, mackey_glass, santa_fe

    given = {
        name: value
        for name, value in asdict(options).items()
        if value is not None and value is not False and value not in ([], ())
    }
    if source in BUILT_IN:
        columns = given.pop("columns", ["x", "y", "z"]) if source == "lorenz" else []
        if given or extra_columns:
            raise ValueError(
                f"{source} is a built-in series, so options for reading a file "
                f"do not apply to it. Leave them out, or write ./{source} for a file of that name."
            )
        if source == "lorenz":
            for column in columns:
                one_of("A column of lorenz", column, ["x", "y", "z"])
            rows = lorenz() if points is None else lorenz(points)
            return pd.DataFrame(rows, columns=["x", "y", "z"])[list(dict.fromkeys(columns))]
        if source == "santa-fe":
            return pd.DataFrame({source: santa_fe()[:points]})
        return pd.DataFrame({source: mackey_glass() if points is None else mackey_glass(points)})

    from qrc_circuits.series.reading import read_table

    table = read_table(source, covariates=extra_columns, **given)
    if points is None:
        return table
    if table.index.nlevels == 1:
        return table.iloc[:points]
    return table.groupby(level=0, sort=False).head(points)
