import pyarrow as pa
import pytest

from seqassets import SeqassetsError, UsageError
from seqassets.columns.tokens import TokenInfo
from seqassets.testing import run_stage


def derive(rows, **columns):
    return run_stage("derive", rows, columns=columns).rows


def test_an_expression_sees_the_input_and_the_new_columns_before_it():
    rows = derive([{"a": 1, "b": 2}], a="b", b="a", total="a + b", half="total * 0.5")
    assert rows.to_pylist() == [{"a": 2, "b": 1, "total": 3, "half": 1.5}]


def test_numbers_get_the_types_that_trainers_take():
    rows = derive(
        [{"n": [1, 2]}], sum="list_sum(n)", halves="[x * 0.5 for x in n]", price="1::decimal(6, 2)"
    )
    assert rows.schema.types[1:] == [pa.int64(), pa.list_(pa.float64()), pa.decimal128(6, 2)]


def test_ids_keep_their_tokenizer_when_cut_or_copied():
    info = TokenInfo("mine", 9, 0)
    table = pa.table([[[1, 2, 3]]], pa.schema([info.field("ids", pa.list_(pa.int32()))]))
    rows = derive(table, ids="[x + 1 for x in ids]", cut="ids[1:2]", ones="[1 for x in ids]")
    assert rows.to_pylist() == [{"ids": [2, 3, 4], "cut": [1, 2], "ones": [1, 1, 1]}]
    assert list(map(TokenInfo.of, rows.schema)) == [info, info, TokenInfo()]
    other = TokenInfo("other", 99)
    table = table.append_column(other.field("theirs", pa.list_(pa.int64())), [[[50]]])
    rows = derive(table, ids="theirs[1:1]", theirs="ids || theirs")
    assert list(map(TokenInfo.of, rows.schema)) == [other, TokenInfo()]


def test_a_name_that_differs_only_in_case_is_refused():
    with pytest.raises(UsageError, match=r'columns\.N: SQL cannot tell this from "n"'):
        derive([{"n": 1}], N="n + 1")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("random()", r"columns\.x.*random\(\) can give another value each time"),
        ("a || now()", r"now\(\) can give"),
        ("uuid()", r"uuid\(\) can give"),
        ("current_date", "current_date can give"),
        ("age(a::timestamp)", r"age\(\) can give"),
        ("(select max(n) from range(9) t(n) using sample 1)", "a subquery that reads a table"),
        ("a +", "not one SQL expression"),
        ("nothing + 1", r"columns\.x: .*nothing.*The columns are: a \(string\)"),
        ("count(a)", r"columns\.x: .*aggregate"),
        ("row_number() over ()", r"columns\.x: .*window"),
    ],
)
def test_what_is_not_a_function_of_one_row_is_refused(expression, message):
    with pytest.raises(UsageError, match=message):
        derive([{"a": "1"}], x=expression)


@pytest.mark.parametrize(
    "stage",
    [{"use": "derive", "columns": {"n": "n::int"}}, {"use": "filter", "where": "n::int > 0"}],
)
def test_a_value_that_fails_is_named_by_its_line(lab, stage):
    lab.write("a.csv", "id,n\n" + "a,1\n" * 700 + "b,many\n" + "c,few\n")
    with pytest.raises(SeqassetsError, match=r"a\.csv, line 702: .*'many'.*try\(\.\.\.\)"):
        lab.define("a.csv", it=stage).build()
    assert derive([{"n": "1"}, {"n": "many"}], n="try(n::int)")["n"].to_pylist() == [1, None]
