import numpy as np
import pytest

from sdpose import InputError
from sdpose.data.bop_results import Result, read_results, write_results


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
        lambda text: text.replace(",", ";").upper(),
        lambda text: text.partition("\n")[2],
        lambda text: "sep=;\n# method, version 2\n" + text.replace(",", ";"),
        lambda text: "\n".join(",".join(f'"{cell}"' for cell in line.split(",")[::-1]) for line in text.splitlines()),
    ],
)
def test_read_results_accepts_spreadsheet_csv_dialects(reformat, sample_pose, tmp_path):
    pose, path = sample_pose(), tmp_path / "a.csv"
    write_results(path, [Result(2, 3, 5, 0.5, pose, 0.25)])
    path.write_text(reformat(path.read_text()), encoding="utf-8", newline="")
    (result,) = read_results(path)
    assert (result.scene_id, result.im_id, result.obj_id, result.score, result.seconds) == (2, 3, 5, 0.5, 0.25)
    assert np.array_equal(result.cam_from_obj.as_matrix(), pose.as_matrix())


def test_read_results_reports_line_number_of_invalid_row(tmp_path):
    (tmp_path / "a.csv").write_text("scene_id,im_id,obj_id,score,R,t,time\n1,1,1,1,1 0 0,0 0 1,-1\n")
    with pytest.raises(InputError, match="line 2"):
        read_results(tmp_path / "a.csv")


def test_read_results_rejects_empty_file(tmp_path):
    (tmp_path / "a.csv").touch()
    with pytest.raises(InputError, match="empty"):
        read_results(tmp_path / "a.csv")
