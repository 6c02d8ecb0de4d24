import pytest

from shardtune.data_prep.settings import PrepSettings
from shardtune.data_prep.sources.detect import list_source

LABELS = {"img/007.png": "01", "img/7.png": "01", "img/é.png": "NA", "img/x.1.png": "NA"}
PLAIN = "file,label\n007.png,01\n7.png,01\né.png,NA\nx.1.png,NA\n"


@pytest.fixture
def table(tmp_path, put):
    put(*LABELS)

    def table(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return "--labels", tmp_path / "labels.csv"

    return table


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ", "),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "Survey, spring,\n\n" + PLAIN.replace("\n", "\n,\n"),
        PLAIN.upper(),
        PLAIN.replace(".png", ""),
        PLAIN.replace("é", "e\u0301"),
        PLAIN.replace("\n", "\nC:\\me\\img\\", 4),
        PLAIN.removeprefix("file,label\n"),
        PLAIN + "7.png,01\n",
        ",Art,Foto\n0,01,007\n1,01,7\n2,NA,é\n3,NA,x.1\n",
    ],
)
def test_tables_as_people_save_them(table, prep, text):
    assert prep(*table(text)).labels == LABELS


def test_another_encoding_is_asked_for_and_not_guessed(table, prep, refusal):
    flags = table(PLAIN, "cp1252")
    assert "--labels-encoding" in refusal(*flags)
    assert prep(*flags, "--labels-encoding", "cp1252").labels == LABELS


def test_rows_without_a_file_and_files_without_a_row_are_named(table, put, prep):
    put("other/9.png")
    skipped = prep(*table(PLAIN + "img/9.png,01\n")).skipped
    assert "line 6" in skipped["img/9.png"]
    assert "not in the table" in skipped["other/9.png"]


def test_ambiguous_columns_name_the_flag(table, prep, refusal):
    flags = table(PLAIN.replace("label", "kind,size").replace("1\n", "1,s\n"))
    assert "--label-column with one of: 'kind', 'size'" in refusal(*flags)
    assert prep(*flags, "--label-column", "Kind").labels == LABELS


def test_an_empty_label_column_is_not_replaced_by_another(table, refusal):
    text = PLAIN.replace(",", ",,").replace(",,label", ",label,group")
    assert "nothing under its heading 'label'" in refusal(*table(text))


@pytest.mark.parametrize(
    ("cell", "fold"),
    [
        *((gap, "") for gap in ("", "-1", "-1.0", "NaN", "n/a", "#N/A")),
        *((one, "1") for one in ("1.0", "\N{FULLWIDTH DIGIT ONE}")),
        ("maybe 1", "maybe 1"),
    ],
)
def test_folds_as_people_save_them(table, source, cell, fold):
    _, path = table(f"file,label,kfold\n007.png,a,0\n7.png,a,1\né.png,b,0\nx.1.png,b,{cell}\n")
    listing = list_source(str(source), PrepSettings(labels=path))
    assert {each.path: each.fold for each in listing.entries}["img/x.1.png"] == fold
    assert set(listing.folds()) == {"0", "1", fold} - {""}


def test_an_identity_is_not_taken_for_a_label(table, refusal):
    assert "--label-column" in refusal(*table(PLAIN.replace("label", "patient_id")))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7.png,NA", "several labels"),
        ("8.png,01 NA", "several labels"),
        ("8.png,01|NA", "several labels"),
        ("8.png,01,NA", "more cells than headings"),
        ('8.png,"01', "quotation marks"),
        ("9.png,01", "could be 'a/9.png', 'b/9.png'"),
    ],
)
def test_unclear_rows_are_refused(table, put, refusal, row, message):
    put("8.png", "a/9.png", "b/9.png")
    assert message in refusal(*table(f"{PLAIN}{row}\n"))


def test_a_split_column_is_followed_and_a_shared_group_leaves_training(table, put, prep):
    put("8.png", "9.png")
    rows = "007,a,Train,p\n7,b,train,q\né,a,valid,r\nx.1,b,TEST,s\n8,a,train,s\n9,a,train,t\n"
    result = prep(*table("id,class,set,patient\n" + rows))
    assert result.placed["img/é.png"] == ("val", "a")
    assert result.placed["img/x.1.png"] == ("test", "b")
    assert result.skipped == {"8.png": "group is in another split: s is in test"}


def test_a_group_stays_on_one_side(table, put, prep):
    put(*(f"p{n}.png" for n in range(60)))
    rows = "".join(f"p{n},{n % 2},{n // 4}\n" for n in range(60))
    placed = prep(*table("file,label,patient_id\n" + rows), "--val-fraction", 0.3).placed
    sides = [{placed[f"p{n}.png"][0] for n in range(60) if n // 4 == group} for group in range(15)]
    assert set(map(tuple, sides)) == {("train",), ("val",)}
