"""A paper preset from the command line, on data in the benchmarks' layout."""

import json
import shutil

import pytest
import torch

from czsl_core.data.dataset import SPLITS
from czsl_core.training.run import Run

LISTS = "compositional-split-natural"


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory, tiny_data, tiny_dataset):
    """As in the real ones, the lists hold a training pair and a word that have no photo."""
    root = tmp_path_factory.mktemp("benchmark")
    shutil.copytree(tiny_data.parent, root / "images")
    (root / LISTS).mkdir()
    for split in SPLITS:
        pairs = [*sorted(tiny_dataset.pairs(split)), ("Faux.Leather", "net")]
        (root / LISTS / f"{split}_pairs.txt").write_text("\n".join(map(" ".join, pairs)))
    records = [
        {"image": s.path.name, "attr": s.attribute, "obj": s.object, "set": s.split}
        for s in tiny_dataset.samples
    ]
    torch.save(records, root / f"metadata_{LISTS}.t7")
    return root


@pytest.mark.parametrize(("method", "filter"), [("cams", "similarity"), ("cds", "specificity")])
def test_it_trains_and_evaluates(czsl, benchmark, tmp_path, method, filter):
    smaller = "--backbone tiny-clip --blocks 2 --epochs 3 --batch-size 12 --lr 0.005 --word-lr 0.1"
    flags = f"--method {method} --preset mit-states --precision fp32 {smaller}".split()
    assert czsl("train", "--data", benchmark, "--out", tmp_path, *flags).status == 0
    first, _, last = (epoch.loss for epoch in Run(tmp_path).history())
    assert last < 0.8 * first
    evaluate = "evaluate", "--data", benchmark, "--model", tmp_path, "--json"
    closed = json.loads(czsl(*evaluate).out)
    assert closed["pairs"] == 15 and closed["attr_acc"] > 0.5
    open_world = *evaluate, "--world", "open"
    assert json.loads(czsl(*open_world).out)["pairs"] == 20
    # No pair can reach this threshold, so only the seen ones are left.
    filtered = json.loads(czsl(*open_world, "--filter", filter, "--low", 2, "--high", 3).out)
    assert (filtered["pairs"], filtered["unseen"]) == (13, 0)
