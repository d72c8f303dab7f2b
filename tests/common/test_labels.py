import pytest

from dms_common.labels import Label, find_datasets, read_labels
from edge import DmsError


def test_read_labels_with_bom_crlf_and_blank_lines_returns_all_rows(tmp_path):
    text = '\ufeff{"image": "é.jpg", "no_face": true, "extra": 1}\r\n\r\n{"image": "b.jpg", "pose": [1, 2, 3]}\r\n\r\n'
    (tmp_path / "labels.jsonl").write_bytes(text.encode())
    assert read_labels(tmp_path) == [Label(image="é.jpg", no_face=True), Label(image="b.jpg", pose=(1, 2, 3))]


@pytest.mark.parametrize(
    ("content", "expected_pattern"),
    [
        (b"", "is empty"),
        (b'{"image": "a"}\n\n{"image": "b", "points": [[1, 2]]}', "line 3.*68.*points"),
        (b'{"file": "a"}', "line 1.*image"),
        (b"image,pose\n", "line 1.*JSON"),
        ('{"image": "a"}'.encode("utf-16"), "UTF-8"),
    ],
)
def test_read_labels_with_invalid_file_reports_cause(tmp_path, content, expected_pattern):
    (tmp_path / "labels.jsonl").write_bytes(content)
    with pytest.raises(DmsError, match=expected_pattern):
        read_labels(tmp_path)


def test_is_held_out_with_same_subject_is_equal_for_all_rows():
    for subject in range(1000):
        assert len({Label(image=f"{subject}/{index}.jpg", subject=subject).is_held_out for index in range(5)}) == 1


def test_is_held_out_over_many_subjects_selects_about_5_percent():
    assert 30 < sum(Label(image="a.jpg", subject=subject).is_held_out for subject in range(1000)) < 70


def test_find_datasets_without_labels_file_raises(tmp_path):
    with pytest.raises(DmsError, match=r"no labels\.jsonl"):
        find_datasets(tmp_path)


@pytest.mark.parametrize("relative_path", [".", "a"])
def test_find_datasets_given_dataset_or_its_parent_returns_dataset(tmp_path, relative_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/labels.jsonl").touch()
    assert find_datasets(tmp_path / relative_path) == [tmp_path / "a"]
