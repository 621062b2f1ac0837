"""The table is found however the text around it is laid out."""

import numpy as np
import pandas as pd
import pytest

from qrc_circuits import read_series, read_table
from qrc_circuits.series.calendar import describe

NAN = np.nan
BODY = "2024-01-30,1.5\n2024-01-31,2\n2024-02-01,-3.25\n"
PLAIN = "date,sales\n" + BODY
EXPECTED = pd.Series([1.5, 2, -3.25], pd.date_range("2024-01-30", periods=3))

LAYOUTS = {
    "plain": PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "spaces": PLAIN.replace(",", "   "),
    "spaces and decimal commas": PLAIN.replace(",", " ").replace(".", ","),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "separator hint": "sep=~\n" + PLAIN.replace(",", "~"),
    "trailing separators": PLAIN.replace("\n", ",,\n") + ",,,\n",
    "empty rows": PLAIN.replace("\n", "\n \n"),
    "title": "Sales for 2024, all shops\n\n" + PLAIN,
    "padded title": "Sales,\n" + PLAIN,
    "metadata": "Exported,2024-05-01\nRows,3\nSource,till\n" + PLAIN,
    "a table of metadata": "latitude,longitude,height\n52.5,13.4,38\n\n" + PLAIN,
    "comments": '# the "first\n' + PLAIN + "# 2024-02-02,9\n",
    "header in a comment": "# made by hand\n# " + PLAIN,
    "code fence": f"```csv\n{PLAIN}```\n",
    "group row": "Details,Values\n" + PLAIN,
    "units row": "date,sales\nyyyy-mm-dd,[EUR]\n" + BODY,
    "repeated header": PLAIN.replace("2024-02", "date,sales\n2024-02"),
    "footer": PLAIN + "Total,0.25\n\nSource: till 3, shop 2\n",
    "unlabelled total": PLAIN + ",0.25\n",
    "newest first": "date,sales\n" + "".join(BODY.splitlines(True)[::-1]),
    "row numbers": ",date,sales\n0,2024-01-30,1.5\n1,2024-01-31,2\n2,2024-02-01,-3.25\n",
    "R row names": "date sales\n1 2024-01-30 1.5\n2 2024-01-31 2\n3 2024-02-01 -3.25\n",
    "text column": 'note,sales,date\n"a;b\nc",1.5,2024-01-30\n,2,2024-01-31\nx y,-3.25,2024-02-01',
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("column", [None, "SALES "])
def test_every_layout_gives_the_same_series(saved, text, column):
    series = read_series(saved(text), column)
    assert series.name == "sales"
    assert series.equals(EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_common_encodings(saved, encoding):
    path = saved(PLAIN.replace("sales", "Température (°C)"), encoding=encoding)
    assert read_series(path, "Température (°C)").equals(EXPECTED)


def test_a_rarer_encoding_needs_naming_only_for_its_letters(saved):
    path = saved(PLAIN.replace("sales", "Продажи"), encoding="cp1251")
    assert read_series(path).equals(EXPECTED)
    assert read_series(path, encoding="windows-1251").name == "Продажи"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5\n2\n3\n", [1.5, 2, 3]),
        ("2001\n2002\n2003\n", [2001, 2002, 2003]),
        ("My data\n\nSensor 1\n1.5\n2\n3\n", [1.5, 2, 3]),
        ("value\n-\n1.5\n2\n3\n", [1.5, 2, 3]),
        ("value\n1,5\n2,5\n3,5\n", [1.5, 2.5, 3.5]),
        ("1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ("value\n1 200\n3 400\n5 600\n", [1200, 3400, 5600]),
        ('value\nNaN\n2\n""\n4\nNA\n', [NAN, 2, NAN, 4, NAN]),
        ("0,17\n1,12\n2,15\n", [17, 12, 15]),
        (",0\n0,1.5\n1,2.5\n2,3.5\n", [1.5, 2.5, 3.5]),
        ("t,y\n0.2,3\n0.1,2\n0,1\n", [1, 2, 3]),
        ("step,y\n1,\n2,5\n3,6\n4,\n", [NAN, 5, 6, NAN]),
        ("shop,y\na,4\nb,5\nc,6\nTotal,15\n", [4, 5, 6]),
        ("y\n4\n5\n6\nSource: till\n", [4, 5, 6]),
    ],
)
def test_files_without_dates(saved, text, values):
    series = read_series(saved(text))
    np.testing.assert_array_equal(series, values)
    assert series.index.identical(pd.RangeIndex(len(values)))


def test_names_may_be_numbers_formulas_or_repeated(saved):
    path = saved("date,2,=1+1,x,x\n2024-01-30,1,2,3,4\n2024-01-31,5,6,7,8\n")
    assert read_series(path, "2").tolist() == read_series(path, 2).tolist() == [1, 5]
    assert read_series(path, "3").name == "=1+1"
    assert list(read_table(path, [4, 5])) == ["x (column 4)", "x (column 5)"]
    with pytest.raises(ValueError, match="Several columns are called 'x'"):
        read_series(path, "x")


def test_what_was_left_out_is_reported(saved):
    assert describe(read_series(saved(PLAIN + "Total,0.25\n"))) == (
        "sales: 3 rows, 2024-01-30 to 2024-02-01, daily, no gaps; left out a footer from line 5"
    )
    assert describe(read_series(saved("y\n1\n\n2\n"))).endswith("skipped 1 empty or comment line")


def test_header_line_overrides_the_search(saved):
    path = saved("1,2\n10.5,20.5\n11.5,21.5\n")
    assert read_series(path, "2", header_line=1).tolist() == [20.5, 21.5]
    assert read_series(path, 2, header_line=0).tolist() == [2, 20.5, 21.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("date,sales\n", "no rows of numbers"),
        ("date,a,b\n2024-01-30,1,2\n2024-01-31,3,4\n", "'a', 'b'.*column=.*--column"),
        ("12,5\n17,3\n11,8\n", "two columns or one number.*--separator.*--decimal"),
        (PLAIN.replace("1.5", "1,5"), "Line 2 has 3 cells where the table has 2"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", "Line 3 has 2 cells"),
        (PLAIN.replace(",2\n", ',"2\n'), "Line 3 opens a quotation mark"),
        (PLAIN.replace("1.5", "about 1.5"), "'about 1.5' on line 2"),
        (PLAIN.replace("-3.25", "closed"), "'closed' on line 4"),
        (PLAIN.replace("2024-01-31", "Subtotal"), "'Subtotal' on line 3"),
        (PLAIN.replace("2024-01-30", "2024-01-3O"), "'2024-01-3O' on line 2"),
        (PLAIN.replace("2024-02-01", "2024-02-O1"), "'2024-02-O1' on line 4"),
        (PLAIN + "2024-02-02,1\n" * 9 + "later,7\n" * 6, "'later' on line 14"),
        ("y\nabout 1.5\n2\n3\n", "'about 1.5' on line 2"),
        ("y\n1\n2\noops\n4\n5\n6\n7\n8\n", "'oops' on line 4"),
        ("y\n1.5\n2.5\n3.5\nabout 4.5\n", "'about 4.5' on line 5"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(ValueError, match=f"^data.csv: .*{message}"):
        read_series(saved(text))


def test_names_are_found_among_several_header_rows(saved):
    text = "Price,Close,High\nTicker,ABC,ABC\nDate,,\n2024-01-30,1,2\n2024-01-31,3,4\n"
    frame = read_table(saved(text), ["High", 2])
    assert frame.to_dict("list") == {"High": [2, 4], "Close": [1, 3]}
    assert read_series(saved("5,1,2\n3,4,9\n8,7,6\n"), 3).tolist() == [2, 9, 6]


def test_incomplete_first_rows_are_data_and_not_a_header(saved):
    np.testing.assert_array_equal(read_series(saved("4.5,NaN\n2.5,7\n3.5,8\n"), 2), [NAN, 7, 8])
    path = saved("a,b,flag\n4,,\n9,,no\n2,7,no\n3,8,yes\n")
    assert read_series(path, "a").tolist() == [4, 9, 2, 3]
