import os
import shutil

import pytest
import torch

from czsl_core.cli import main
from czsl_core.data.checks import require_readable
from czsl_core.data.loading import load_dataset
from czsl_core.errors import UserError

LISTS = "compositional-split-natural"


@pytest.fixture
def benchmark(tmp_path, shared):
    """Lay out a benchmark's real pair lists, with the metadata for one photo of each pair."""

    def lay_out(name, image="{attr}_{obj}/{set}.jpg"):
        shutil.copytree(
            shared / "data/benchmark-pairs" / name, tmp_path / LISTS, copy_function=shutil.copyfile
        )
        records = [
            {"attr": attr, "obj": obj, "set": file.stem.removesuffix("_pairs")}
            for file in sorted((tmp_path / LISTS).iterdir())
            for attr, obj in map(str.split, file.read_text().splitlines())
        ]
        records += [records[0] | {"attr": "NA"}, records[0] | {"set": "NA"}]
        records = [record | {"image": image.format(**record)} for record in records]
        torch.save(records, tmp_path / f"metadata_{LISTS}.t7")
        return records[:-2]

    return lay_out


def sizes(dataset):
    words = dataset.vocabulary
    return len(words.attributes), len(words.objects), len(words.seen)


def test_ut_zappos(tmp_path, benchmark, photo):
    records = benchmark("ut-zappos")
    for record in records:
        photo(f"images/{record['image']}")
    dataset = require_readable(load_dataset(tmp_path), skip_bad=False)
    assert sizes(dataset) == (16, 12, 83)
    assert (len(dataset.samples), dataset.split_was_made) == (len(records), False)
    assert ("faux leather", "boots mid-calf") in dataset.vocabulary


def test_cgqa_and_its_report_fits_a_terminal(tmp_path, benchmark, photo, capsys):
    benchmark("cgqa", image="{set}.jpg")
    for split in ("train", "val", "test"):
        photo(f"images/{split}.jpg")
    assert sizes(load_dataset(tmp_path)) == (413, 674, 5_592)
    assert main(["inspect", "--data", str(tmp_path)]) == 0
    report = capsys.readouterr().out
    assert "of 413 attributes and 40 of 674 objects" in report
    assert len(report.splitlines()) < 100


def test_mit_states_as_it_unpacks_and_with_no_val(tmp_path, benchmark, photo):
    for record in benchmark("mit-states"):
        photo(f"images/{record['image'].replace('_', ' ')}")
    dataset = load_dataset(tmp_path)
    assert sizes(dataset)[:2] == (115, 245)
    assert all(sample.path.is_file() for sample in dataset.samples)
    assert len(dataset.pairs("test")) == 700
    assert dataset.pairs("val") - dataset.vocabulary.seen


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_the_metadata_must_be_there_and_is_never_executed(tmp_path, table):
    for split in ("train", "test"):
        table("red hat", f"{LISTS}/{split}_pairs.txt")
    with pytest.raises(UserError, match="has no metadata_"):
        load_dataset(tmp_path)
    torch.save([MakesAFolder(tmp_path / "ran")], tmp_path / f"metadata_{LISTS}.t7")
    with pytest.raises(UserError, match="not a plain list"):
        load_dataset(tmp_path)
    assert not (tmp_path / "ran").exists()
