import os
import stat

import pytest

from edge.fileio.atomic import save_bytes, write_atomically


def test_write_atomically_interrupted_keeps_old_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")

    def write_until_interrupted():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_until_interrupted()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_atomically_symlink_writes_its_target(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with write_atomically(tmp_path / "link") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "real").read_text() == "new"


def test_write_atomically_fifo_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with write_atomically(tmp_path / "pipe") as temporary_path:
        assert stat.S_ISFIFO(temporary_path.stat().st_mode)


def test_save_bytes_existing_file_keeps_its_mode(tmp_path):
    (tmp_path / "out").touch(0o600)
    save_bytes(tmp_path / "out", b"new")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600
