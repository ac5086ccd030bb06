from sdpose.evaluation.tables import format_score_tables


def test_tables_omit_empty_columns_and_explain_the_others():
    failures = {"missed": 1, "rotation": 0, "depth": 0, "other": 0}
    row = {"targets": 4, "add": 75.0, "ar_vsd": None, "failures": failures}
    scores = row | {"false_poses_per_image": 0.5, "objects": {"ape": row}}

    metric_table, failure_table = format_score_tables(scores)

    assert metric_table.rows == [
        ["object", "targets", "ADD(-S)", "false/image"],
        ["ape", "4", "75.00", "-"],
        ["all", "4", "75.00", "0.500"],
    ]
    assert list(metric_table.legend) == ["targets", "ADD(-S)", "false/image", "all"]
    assert list(failure_table.legend) == failure_table.rows[0][1:]
