from sdpose.io.output_directory import MANIFEST_NAME, OutputDirectory


def write_result(directory, owner, text="result"):
    outputs = OutputDirectory(directory)
    [path] = outputs.reserve_paths("part", ["_pose.txt"], owner)
    path.write_text(text)
    outputs.record_output(path, owner)
    return path.name


def test_reserve_paths_reuses_only_the_same_owners_name(tmp_path):
    names = [write_result(tmp_path, owner) for owner in "abba"]
    assert names == ["part_pose.txt", "part_2_pose.txt", "part_2_pose.txt", "part_pose.txt"]


def test_reserve_paths_skips_unrecorded_modified_and_linked_files(tmp_path):
    (tmp_path / write_result(tmp_path, "a")).write_text("edited")
    (tmp_path / "part_2_pose.txt").touch()
    (tmp_path / "part_3_pose.txt").symlink_to("missing")
    assert write_result(tmp_path, "a") == "part_4_pose.txt"
    assert (tmp_path / "part_pose.txt").read_text() == "edited"


def test_reserve_paths_gives_concurrent_commands_different_names(tmp_path):
    first, second = OutputDirectory(tmp_path), OutputDirectory(tmp_path)
    assert first.reserve_paths("clip", [".mp4"], "a") != second.reserve_paths("clip", [".mp4"], "b")


def test_reserve_paths_uses_one_stem_for_all_endings(tmp_path):
    (tmp_path / "clip.jsonl").touch()
    paths = OutputDirectory(tmp_path).reserve_paths("clip", [".mp4", ".jsonl"], "a")
    assert [path.name for path in paths] == ["clip_2.mp4", "clip_2.jsonl"]


def test_output_directory_tolerates_truncated_manifest(tmp_path):
    write_result(tmp_path, "a")
    with (tmp_path / MANIFEST_NAME).open("a") as manifest:
        manifest.write('["other')
    assert write_result(tmp_path, "a") == "part_pose.txt"
