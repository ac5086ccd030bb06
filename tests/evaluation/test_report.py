import shutil
from dataclasses import replace

import numpy as np

from sdpose.evaluation.benchmark import Benchmark
from sdpose.evaluation.report import write_report


def test_report_has_title_legend_and_thumbnails_and_escapes_names(synthetic_dataset, noisy_results, tmp_path):
    dataset_root = shutil.copytree(synthetic_dataset, tmp_path / "<b>set")
    info_path = dataset_root / "models" / "models_info.json"
    info_path.write_text(info_path.read_text().replace("widget", "=<script>x</script>"))

    write_report(tmp_path / "report.html", Benchmark.read(dataset_root).score_results(noisy_results, "test"))

    html = (tmp_path / "report.html").read_text()
    assert "<script>" not in html and "=&lt;script&gt;x" in html
    assert "<b>set" not in html and "<h1>&lt;b&gt;set, split test</h1>" in html
    assert "<b>AR MSSD</b>: BOP average recall" in html
    assert "data:image/jpeg" in html
    assert "Precision over all score thresholds" in html and "predicted ellipsoid" not in html


def test_report_plots_calibration_when_results_have_covariances(synthetic_dataset, noisy_results, tmp_path):
    results = [replace(result, covariance=64 * np.eye(6)) for result in noisy_results]
    write_report(tmp_path / "report.html", Benchmark.read(synthetic_dataset).score_results(results, "test"))
    assert "predicted ellipsoid" in (tmp_path / "report.html").read_text()
