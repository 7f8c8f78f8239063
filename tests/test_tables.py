"""Tables as people save them."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnn.errors import InputError
from hpcnn.tables import read_table, write_table

CLEAN = 'name,heat (kJ),n\n"1,2-dichloroethane",-31.5,2\nwater,57.25,1e1\n'


def read(folder, text):
    (path := folder / "table.csv").write_bytes(text.encode())
    return read_table(path, ["name", "heat (kJ)", "n"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Heats, measured; 2020\n\n" + CLEAN + ",,\n\n",
        "sep=;\nName;HEAT (KJ);N;\n1,2-dichloroethane;-31,5;2;\n;;\nwater;57,25;10;\n",
        "n\tname\theat (kJ)\n2\t1,2-dichloroethane\t\N{MINUS SIGN}31.5\n10\t water \t57.25\n",
        'name, heat (kJ), n, remark, remark\n"1,2-dichloroethane", "-31,5", 2\nwater, "57,25", 10, "two\nlines"',
    ],
)
def test_variants_read_like_the_clean_file(tmp_path, text):
    table = read(tmp_path, text)
    assert table.texts("name") == ["1,2-dichloroethane", "water"]
    assert [table.numbers(name).tolist() for name in ("heat (kJ)", "n")] == [[-31.5, 57.25], [2, 10]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name,n\n", "no rows"),
        ("name,N,n\na,1,2", "two columns named"),
        ("name,nn\na,1", "no column 'n'"),
        ("name,n\n1,2-dichloroethane,3", "line 2: more cells"),
        ("name,n\na,1\n\nb,n/a", r"line 4 \(b\): n is 'n/a', which is not a number"),
        ("name,n\na,nan", "not a number"),
        ("name,n\na,1e999", "not a number"),
        ("name,n\na,", "n is empty"),
        ('name,n\na,"1,234"\nb,12', "thousands mark"),
        ("name;n;m\na;1.234;0,5\nb;12;1", "thousands mark"),
        ('name,n\n"a,1\n' + "b,2\n" * 50, "stray quotation mark"),
        ('n,name\n1,"a\n2,b\n', "stray quotation mark"),
        ('name,n,source\na,1,"\nb,2,"\nc,3,x', "stray quotation mark"),
        ("name;n\na;1.234\nb;999,5\nc;0.5", "thousands mark"),
        ("name,n,,\na,1,5,", "more cells"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text).numbers("n")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_numbers_survive_writing_and_reading(tmp_path_factory, values):
    write_table(path := tmp_path_factory.mktemp("table") / "t.csv", [{"name": 'a, "b"', "n": one} for one in values])
    np.testing.assert_array_equal(read_table(path, ["n"]).numbers("n"), values)


def test_text_is_never_written_as_a_formula(tmp_path):
    write_table(path := tmp_path / "t.csv", [{"name": name, "n": -1.5} for name in ("=1+1", "@x", "-a", "+b", "c")])
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1:]
    assert rows == [[name, "-1.5"] for name in ("'=1+1", "'@x", "'-a", "'+b", "c")]
