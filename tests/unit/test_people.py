import gzip
import hashlib
import http.server
import io
import threading
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from recency.cli.main import main
from recency.corpus import cvdb
from recency.corpus.people import choose, read_people
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream

SHARED = Path(__file__).parents[3] / "shared/data"
CLEAN = 'name,gender,birth,occupation\nÉ One,female,1961,"poet, singer"\nTwo,male,-384,cook\n'
EXPECTED = [["É One", "female", "1960s", "poet, singer"], ["Two", "male", "4th century BC", "cook"]]
CVDB = (
    b"name,gender,birth,death,un_region,level3_main_occ,string_citizenship_raw_d,wiki_readers_2015_2018\n"
    b"A_a,Male,1850,1921,Asia,_roi,'People's_Republic_of_China'_'France',5\n"
    b"B\xff,Male,1950,2003,Europe,film_maker,'US',9\n"
    b"C,Female,1950,2003,Europe,poet,'US',1\n"
    b"D,Female,1950,,Europe,poet,'US',99\n"
    b"E,Female,1950,2003,Europe,poet,'No_name_for_citizenship',99\n"
)


def read(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_people(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("1961", "1.961E+03"),
        CLEAN.replace("É", "E\u0301"),
        "My people, 2020\n\n" + CLEAN.replace("\nTwo", "\n,,,\n\nTwo") + CLEAN,
        " NAME ;Sex;Birth Year;Occupation;\n"
        "É  One;Female;1.961;poet, singer;\nTwo;MALE;384 BC;cook;\n",
        "name\tgender\tbirth\toccupation\n"
        'É One\tfemale\t04/08/1961\t"poet, singer" \nTwo\tmale\t−384,0\tcook',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).frame.to_numpy().tolist() == EXPECTED


def test_every_format_gives_the_same(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    frame.astype({"birth": float}).to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.tsv.gz", sep="\t", index=False)
    for name in ("t.xlsx", "t.parquet", "t.tsv.gz"):
        assert read_people(tmp_path / name).frame.to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.encode("cp1252"), "t.csv", "line 2.*not UTF-8"),
        (CLEAN.encode("utf-16"), "t.csv", "UTF-8"),
        (CLEAN.replace('"', ""), "t.csv", "line 2 has more cells"),
        (CLEAN.replace('singer"', "singer"), "t.csv", "line 2.*quote"),
        (CLEAN.replace("1961", "04/08/61"), "t.csv", "line 2.*four-digit year"),
        (CLEAN.replace("-384", "(384)"), "t.csv", "line 3.*384 BC"),
        (CLEAN.replace("occupation", "Birth"), "t.csv", "two columns named birth"),
        (CLEAN.replace("Two", "x" * 201), "t.csv", "line 3.*over 200 characters"),
        ("name,height\nA,2\n", "t.csv", "two or more fact columns"),
        ("", "t.csv", "no header row"),
        (gzip.compress(CLEAN.encode() * 99, mtime=0)[:-20], "t.csv.gz", "cut off"),
        (CLEAN, "t.xlsx", "Cannot read"),
        (CLEAN, "t.parquet", "Cannot read"),
    ],
)
def test_bad_tables_are_refused_by_cause(tmp_path, content, name, message):
    with pytest.raises(RecencyError, match=message):
        read(tmp_path, content, name)


def test_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("recency.tables.rows.MAX_ROWS", 1)
    for text in (CLEAN, "refused before its header is looked for\n" * 60):
        with pytest.raises(RecencyError, match="over 1 rows"):
            read(tmp_path, text)


def test_cvdbs_conventions_and_its_most_read(tmp_path):
    people = read(tmp_path, CVDB)
    assert people.frame.iloc[0].tolist() == [
        *("A a", "male", "19th century", "1920s", "Asia", "roi", "People's Republic of China")
    ]
    assert people.dropped == {"no death": 1, "no nationality": 1}
    assert choose(people, 2, stream(0))["name"].tolist() == ["B\ufffd", "C"]
    with pytest.raises(RecencyError, match="the table gives 2"):
        choose(people, 4, stream(0))


def test_the_command_maps_columns_and_keeps_formulas_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text(
        'data: {name_column: who, questions: {team: "Team of {alias}?"}}'
    )
    Path("t.csv").write_text("Who,Team,gender\n=1+1,Reds,male\nB,,male\nC,-5,male\nD,REDS,male\n")
    result = CliRunner().invoke(main, ["people", "t.csv"])
    assert result.stdout == "name,gender,team\n'=1+1,male,Reds\nC,male,-5\nD,male,Reds\n"
    assert "Dropped 1 rows" in result.stderr and "1: no team" in result.stderr
    with pytest.raises(RecencyError, match="data.questions.club.*no such column"):
        read_people(Path("t.csv"), "who", {"club": "{alias}?"})


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real tables are not here")
def test_real_tables():
    people = read_people(SHARED / "cvdb-top250k.csv.gz")
    chosen = choose(people, 16_000, stream(0))
    assert len(people.frame) + people.dropped.total() == 250_000
    assert chosen["gender"].value_counts().tolist() == [8000, 8000]
    assert chosen["region"].nunique() == 5
    pantheon = read_people(SHARED / "pantheon.tsv.gz").frame
    assert len(pantheon) > 10_000
    assert list(pantheon) == ["name", "gender", "birth", "region", "occupation", "nationality"]


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = {"/page": b"<!doctype html>Are you a robot?", "/cut": CVDB[:50]}.get(
                self.path, CVDB
            )
            self.send_response(404 if self.path == "/gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_the_download_is_checked_and_kept(server, tmp_path):
    digest = hashlib.sha256(CVDB).hexdigest()
    for path, message in (("page", "web page"), ("cut", "cut off"), ("gone", "404")):
        with pytest.raises(RecencyError, match=f"{message}.*data.source"):
            cvdb.fetch(f"{server}/{path}", digest, tmp_path)
        assert not list(tmp_path.iterdir())
    assert cvdb.fetch(f"{server}/file", digest, tmp_path).read_bytes() == CVDB
    assert cvdb.fetch(f"{server}/gone", digest, tmp_path).read_bytes() == CVDB


def test_real_names_are_one_entity_each_and_the_other_rows_are_counted(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("name,gender,occupation\nAda,f,poet\nBo,m,cook\nADA,f,judge\nAda,f,poet\n")
    assert list(read_people(path).frame["name"]) == ["Ada", "Bo", "ADA"]
    people = read_people(path, named=True)
    assert people.frame.values.tolist() == [["Ada", "f", "poet"], ["Bo", "m", "cook"]]
    assert people.dropped == {"repeats an earlier row": 1, "has the name of another row": 1}


@pytest.mark.parametrize("days", [("2535", "4558"), ("22500.5", "1961"), ('"4,558"', '"2,535"')])
def test_a_column_of_years_and_of_days_is_refused(days, tmp_path):
    path = tmp_path / "people.csv"
    path.write_text(f"name,gender,born\nAda,f,{days[0]}\nBo,m,{days[1]}\n")
    with pytest.raises(RecencyError, match="birth has .* a spreadsheet's count of days"):
        read_people(path)
