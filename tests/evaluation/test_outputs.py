import pytest

from sdpose.evaluation.outputs import write_outputs
from sdpose.io.files import write_text


@pytest.fixture
def write_run(tmp_path):
    def write(owner, text, **options):
        writers = dict.fromkeys(("scores.json", "report.html"), lambda path: write_text(path, text))
        return write_outputs(tmp_path, writers, owner, "label", **options)

    return write


def test_repeated_run_replaces_only_its_own_files(write_run, tmp_path):
    directories = [write_run(owner, f"{owner}{index}") for index in range(2) for owner in "abc"]
    assert directories == [tmp_path, tmp_path / "label", tmp_path / "label_2"] * 2
    assert [(directory / "scores.json").read_text() for directory in directories[:3]] == ["a1", "b1", "c1"]


@pytest.mark.parametrize("is_edited_output", [False, True])
def test_users_file_is_kept(is_edited_output, write_run, tmp_path):
    if is_edited_output:
        write_run("a", "first")
    (tmp_path / "report.html").write_text("notes")
    (tmp_path / "label").write_text("notes")
    assert write_run("a", "second") == tmp_path / "label_2"
    assert (tmp_path / "report.html").read_text() == (tmp_path / "label").read_text() == "notes"


def test_separate_run_leaves_directory_free(write_run, tmp_path):
    assert (write_run("a", "", is_separate=True), write_run("b", "")) == (tmp_path / "label", tmp_path)
