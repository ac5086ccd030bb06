import pytest

from sdpose.io.files import write_atomically


def test_write_atomically_keeps_old_file_on_failure(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(tmp_path / "a") as temporary_path:
        temporary_path.write_text("half")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
