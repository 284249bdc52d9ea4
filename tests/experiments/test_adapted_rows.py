import json

import pytest

RUNS = ("--methods", "zero-shot", "cams", "--seeds", 3, "--worlds", "open")


def test_finished_runs_gain_a_table_of_their_own_without_training(
    benchmark, czsl, tiny_data, tmp_path, monkeypatch
):
    plain = benchmark(*RUNS).summary
    monkeypatch.delattr("czsl_core.training.new_model.NewModel.train")
    methods, adapted = benchmark(*RUNS, "--adapt").summary["tables"]
    assert [methods] == plain["tables"]

    model = tmp_path / "out" / adapted["rows"][0]["runs"][0]["folder"]
    flags = "--model", model, "--data", tiny_data, "--world", "open", "--adapt", "--json"
    transductive = json.loads(czsl("evaluate", *flags).out)
    before, halves = transductive["rivals"].values()
    for row, expected in zip(adapted["rows"], (before, transductive, halves), strict=True):
        assert row["mean"] == pytest.approx({name: expected[name] for name in row["mean"]})
        assert row["adapted_to"] == expected.get("adapted_to", "none") and not row["published"]
    assert len(adapted["differences"]) == 2
    inductive, _, rest = (tmp_path / "out/results.md").read_text().partition("## Adapted")
    assert "adapted" not in inductive and "cams, adapted (transductive)" in rest


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--methods", "zero-shot", "--adapt"), "trained model"),
        (("--filters", "frequency"), "--adapt"),
    ],
)
def test_what_cannot_be_adapted_is_refused_before_any_work(benchmark, tmp_path, flags, reason):
    result = benchmark(*flags)
    assert result.status == 1 and reason in result.err and not (tmp_path / "out").exists()
