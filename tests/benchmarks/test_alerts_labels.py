import pytest

from dms_benchmarks.alerts.labels import Label, read_labels
from edge import DmsError

HEADER = "clip,event,start_s,end_s\n"


@pytest.fixture
def read_text_labels(tmp_path):
    (tmp_path / "van").mkdir()
    for name in ("a.mp4", "b.mp4", "van/Müller 東.mp4", "=c.mp4"):
        (tmp_path / name).touch()

    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        files = read_labels(tmp_path / "labels.csv")
        return {file.path.relative_to(tmp_path).as_posix(): file.labels for file in files}

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "b.mp4,,,\na.mp4,long_distraction,1.5,6\n",
        HEADER + "a.mp4,long_distraction,1.5,6\nb.mp4\nExported on Monday\n",
        HEADER + "b.mp4,None,,\n./a.mp4,long_distraction,1.5,6\na.mp4,long_distraction,1.5,6\n",
        "\ufeffVan 12\r\n\r\nEvent;Start (s);End (s);Clip\r\n;s;s;\r\n;;;b.mp4\r\nLong Distraction;1,5;6;a.mp4\r\n",
    ],
)
def test_read_labels_as_spreadsheets_save_them_gives_same_labels(read_text_labels, text):
    assert read_text_labels(text) == {"a.mp4": [Label("long_distraction", 1.5, 6)], "b.mp4": []}


def test_read_labels_with_other_path_spellings_finds_clips(read_text_labels, tmp_path):
    labels = read_text_labels(f"{HEADER}van\\Mu\u0308ller 東.mp4,,,\n'=c.mp4,,,\n{tmp_path}/a.mp4,,,\n")
    assert list(labels) == ["van/Müller 東.mp4", "=c.mp4", "a.mp4"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "has no rows"),
        ("missing.mp4,,,\n", "line 2: the clip 'missing.mp4' is not a file"),
        ("van,sleep,1,2\n", "line 2: the clip 'van' is not a file"),
        (",sleep,1,2\n", "line 2: clip is empty"),
        ("a.mp4,nap,1,2\n", "line 2: event is 'nap'; expected"),
        ("a.mp4,sleep,,\n", "line 2: start_s is '', not a number"),
        ("a.mp4,sleep,0:04,0:09\n", "line 2: start_s is '0:04', not a number"),
        ("a.mp4,sleep,-1,2\n", "line 2: start_s is -1"),
        ("a.mp4,sleep,10,4\n", "line 2: end_s is 4, before start_s"),
        ("Müller.mp4,,,\n", "line 2: clip is .* Save the file as CSV UTF-8"),
    ],
)
def test_read_labels_with_invalid_row_names_line_and_cause(read_text_labels, rows, message):
    with pytest.raises(DmsError, match=message):
        read_text_labels(HEADER + rows, "cp1252")
