import json

import pytest

_TYPED = ("epochs", "batch_size", "precision", "lr", "word_lr", "augment", "blocks", "width")


@pytest.fixture
def arguments(tiny_settings, tmp_path):
    """The start of a command line whose runs take a moment each."""
    settings = tiny_settings(epochs=2)
    typed = [f"{name}={getattr(settings, name)}" for name in _TYPED]
    start = ["benchmark", "--out", tmp_path / "out"]
    return [*map(str, start), "--backbone", settings.backbone, "--set", *typed]


@pytest.fixture
def benchmark(czsl, arguments, tiny_data, monkeypatch):
    """Run it with more flags. `.summary` is its JSON, and `.rows` the first table's."""
    monkeypatch.setattr("czsl_core.experiments.bootstrap.DRAWS", 40)

    def run(*flags, data=tiny_data):
        result = czsl(*arguments, "--data", data, "--json", *flags)
        if result.out:
            result.summary = json.loads(result.out)
            rows = result.summary["tables"][0]["rows"]
            result.rows = {(row["name"], row["world"], row["filter"]): row for row in rows}
        return result

    return run
