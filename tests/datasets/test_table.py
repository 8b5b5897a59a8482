import pytest

from shearsim import load_recipe
from shearsim.base import InputError
from shearsim.datasets.table import read_phantoms

HEADER = "x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa"
CLEAN = f"{HEADER}\n19,20,8.5,85,22\n16,17,10,8,35\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        columns, _ = read_phantoms(tmp_path / "t.csv", load_recipe())
        return {name: values.tolist() for name, values in columns.items()}

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace("8.5", '"8,5"'),
        CLEAN.replace("diameter_mm", "Diameter (mm)"),
        "My phantoms, 2027\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN,
        CLEAN.replace("kpa\n", "kpa\nmm,mm,(mm),kPa,[kPa]\n"),
        CLEAN.replace("\n16", f"\n# a remark\n{HEADER}\n16"),
        "background_kpa,note,x_mm,z_mm,diameter_mm,inclusion_kpa\n22,a,19,20,8.5,85\n35,,16,17,10,8",
        f"name,{HEADER}\na,19,20,8.5,85,22\n# b,9,9,9,9,9\nc,16,17,10,8,35",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == {
        "x_mm": [19, 16],
        "z_mm": [20, 17],
        "diameter_mm": [8.5, 10],
        "inclusion_kpa": [85, 8],
        "background_kpa": [22, 35],
        "split": [0, 0],
    }


def test_rows_take_their_bins_split_unless_they_name_one(read):
    assert read(f"{HEADER}\n19,20,8,10.5,22\n19,20,8,14,22")["split"] == [2, 1]
    assert read(f"{HEADER},Split\n19,20,8,10.5,22,Train\n19,20,8,14,22,2")["split"] == [0, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "\n19,20,8,-3,22", r"inclusion_kpa: -3 is not positive \(row 5 of t.csv\)"),
        (CLEAN + "1,20,8,3,22", "x_mm: .* outside the domain.*row 4"),
        (CLEAN + "19,20,8,,22", "inclusion_kpa: the cell is empty"),
        (CLEAN + "19,20,8,soft,22", "'soft' is not a number"),
        (CLEAN + "19,20,8,nan,22", "inclusion_kpa: .*finite"),
        (CLEAN + "19,20,8,5,30,22", "more values than columns"),
        (CLEAN.replace("kpa\n", "kpa,\n") + "19,20,8,5,30,22", "more values than columns"),
        (CLEAN + '19,20,8,"1,250",22', "decimal or thousands"),
        (CLEAN.replace("inclusion_kpa", "inclusion_pa"), "no column inclusion_kpa"),
        (f"{HEADER},x_mm\n19,20,8,85,22,19", "x_mm twice"),
        (f"{HEADER},splt\n19,20,8,85,22,test", "did you mean split"),
        (f"{HEADER},split\n19,20,8,85,22,tset", "did you mean test"),
        (f"name,{HEADER}\n#1,19,20,8,85,22", "a name or a comment"),
        (HEADER, "no rows"),
        ("", "no column"),
    ],
)
def test_a_bad_or_ambiguous_table_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN, "utf-16")
