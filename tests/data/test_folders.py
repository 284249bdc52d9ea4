import pytest

from czsl_core.data.loading import load_dataset
from czsl_core.errors import UserError

PAIRS = [("red", "train"), ("sliced", "apple")]


@pytest.mark.parametrize("wrapper", ["", "My photos/"])
@pytest.mark.parametrize("form", ["{} {}", "{}_{}", "{}/{}", "{}  {} "])
def test_labels_come_from_folder_names(tmp_path, photo, wrapper, form):
    for pair in PAIRS:
        photo(f"{wrapper}{form.format(*pair).title()}/a.png")
    assert sorted(sample.pair for sample in load_dataset(tmp_path).samples) == PAIRS


@pytest.mark.parametrize("form", ["{2}/{0} {1}", "data/{2}/{0}/{1}", "{0}_{1}/{2}"])
def test_splits_come_from_folder_names(tmp_path, photo, form):
    spellings = {"Training": "train", "valid": "val", "test": "test"}
    expected = {
        photo(f"{form.format(*pair, spelling)}/a.png"): (pair, split)
        for pair in PAIRS
        for spelling, split in spellings.items()
    }
    dataset = load_dataset(tmp_path)
    assert {s.path: (s.pair, s.split) for s in dataset.samples} == expected
    assert not dataset.split_was_made


def test_nesting_settles_names_of_several_words(tmp_path, photo):
    photo("navy_blue/flip flops/a.png")
    photo("red hat/a.png")
    assert load_dataset(tmp_path).pairs("train") == {("navy blue", "flip flops"), ("red", "hat")}


@pytest.mark.parametrize("wrapper", ["", "data/"])
def test_a_photo_with_no_label_is_named(tmp_path, photo, wrapper):
    for name in ("cover.png", "red hat/a.png", "old car/a.png"):
        photo(wrapper + name)
    dataset = load_dataset(tmp_path)
    assert len(dataset.samples) == 2
    assert "cover.png" in dataset.notes[0]


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["navy_blue_flip_flops"], "'navy_blue_flip_flops' is ambiguous.*'navy blue/flip flops'"),
        (["apple", "red hat"], "'apple' does not name both"),
        (["a/b/c", "red hat"], "nested too deep"),
        (["train/red hat", "old car"], "'old car' is not inside train"),
        (["red hat", "red hat/more", "old car"], "both photos and folders"),
        (["."], "no labels"),
        ([], "no photos"),
    ],
)
def test_unclear_folders_are_refused_with_the_remedy(tmp_path, photo, folders, cause):
    for folder in folders:
        photo(f"{folder}/a.png")
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path)
