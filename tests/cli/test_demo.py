from sdpose import read_image


def test_demo_prints_pose_and_writes_overlay(run_cli, tmp_path, demo_directory):
    status, stdout, _ = run_cli("demo")
    assert status == 0 and "widget" in stdout
    overlay = read_image(tmp_path / "out" / "widget_pose.jpg").astype(int)
    assert (overlay - read_image(demo_directory / "widget.jpg")).max() > 100
