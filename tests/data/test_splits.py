import json
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_core.data.checks import unmeasurable_figures, untrained_words
from czsl_core.data.dataset import SPLITS
from czsl_core.data.loading import load_dataset
from czsl_core.data.splits import assign_splits, record_split

# The same letters on both sides, because one word can be an attribute and an object.
pairs = st.tuples(st.sampled_from("abcde"), st.sampled_from("abcde"))
labels = st.one_of(st.sets(pairs, min_size=1, max_size=1), st.sets(pairs, min_size=1, max_size=2))
photo_sets = st.lists(labels, min_size=1, max_size=60).map(
    lambda photos: {str(key): labels for key, labels in enumerate(photos)}
)
seeds = st.integers(0, 1_000)
BOTH = ("test", "val")


def pairs_by_split(photos, assigned):
    return [{p for key in photos if assigned[key] == s for p in photos[key]} for s in SPLITS]


def placement(dataset):
    return {sample.origin: sample.split for sample in dataset.samples}


@settings(max_examples=200)
@given(photo_sets, seeds)
def test_every_word_trains_and_no_unseen_pair_is_shared(photos, seed):
    train, val, test = pairs_by_split(photos, assign_splits(photos, BOTH, seed))
    for side in (0, 1):
        assert {pair[side] for pair in val | test} <= {pair[side] for pair in train}
    assert val & test <= train


@given(photo_sets, seeds)
def test_the_order_of_the_photos_does_not_matter(photos, seed):
    backwards = dict(reversed(photos.items()))
    assert assign_splits(backwards, BOTH, seed) == assign_splits(photos, BOTH, seed)


@given(photo_sets, seeds, st.sets(pairs))
def test_pairs_that_must_stay_seen_do(photos, seed, keep):
    train, val, test = pairs_by_split(photos, assign_splits(photos, ("val",), seed, keep))
    assert not test
    assert val & keep <= train


@given(st.integers(3, 8), st.integers(3, 8), st.integers(2, 9), seeds)
def test_a_full_grid_can_measure_everything(rows, columns, each, seed):
    cells = [(str(a), str(o)) for a in range(rows) for o in range(columns)]
    photos = {f"{pair} {number}": {pair} for pair in cells for number in range(each)}
    train, val, test = pairs_by_split(photos, assign_splits(photos, BOTH, seed))
    assert all((val & train, val - train, test & train, test - train))
    assert len(train) == len(cells) - round(len(cells) / 4)


def test_the_seed_chooses_the_split(grid):
    dataset = load_dataset(grid, seed=1)
    assert dataset.split_was_made
    assert dataset == load_dataset(grid, seed=1)
    assert placement(dataset) != placement(load_dataset(grid, seed=2))


def test_copies_stay_together_even_under_another_label(grid):
    for original in list(grid.glob("*/*.png")):
        shutil.copy(original, original.with_stem(f"{original.stem} copy"))
    shutil.copy(grid / "red hat/0.png", grid / "old hat/also red.png")
    for seed in range(5):
        samples = load_dataset(grid, seed=seed).samples
        placed = {(sample.path.read_bytes(), sample.split) for sample in samples}
        assert len(placed) == 96


def test_a_saved_split_survives_moving_growing_and_another_seed(tmp_path, grid, photo):
    trained = load_dataset(grid, seed=3)
    saved = json.loads(json.dumps(record_split(trained)))
    moved = grid.rename(tmp_path / "moved")
    for folder in [*moved.iterdir(), moved / "blue cup"]:
        photo(f"moved/{folder.name}/new.png")
    restored = load_dataset(moved, seed=4, saved_split=saved)
    assert placement(restored) == placement(trained)
    assert restored.vocabulary == trained.vocabulary
    assert "Left out 17 photos" in restored.notes[-1]
    (moved / "red hat/0.png").unlink()
    assert (
        "1 photo that this dataset no longer includes"
        in load_dataset(moved, saved_split=saved).notes[-1]
    )


def test_a_split_saved_for_other_photos_is_not_used(grid):
    dataset = load_dataset(grid, saved_split={"0" * 32: "train"})
    assert dataset.samples == load_dataset(grid).samples
    assert "None of these photos" in dataset.notes[-1]


def test_val_is_carved_from_train_without_touching_test(tmp_path, grid, photo):
    grid.rename(tmp_path / "train")
    tested = {photo(f"test/{pair}/a.png") for pair in ("red hat", "old car", "red cup")}
    dataset = load_dataset(tmp_path, seed=1)
    assert {sample.path for sample in dataset.split("test")} == tested
    assert dataset.pairs("test") - dataset.vocabulary.seen == {("red", "cup")}
    assert unmeasurable_figures(dataset) == []
    assert "No val split was given" in dataset.notes[-1]
    restored = load_dataset(tmp_path, seed=2, saved_split=record_split(dataset))
    assert restored.samples == dataset.samples
    assert restored.notes[-1] == "Using the split saved with the model."


def test_data_too_small_to_hold_out_a_pair_still_trains(tmp_path, photo):
    for name in ("red hat/1", "red hat/2", "old car/1"):
        photo(f"{name}.png")
    dataset = load_dataset(tmp_path)
    assert untrained_words(dataset) == []
    val, test = unmeasurable_figures(dataset)
    assert "val split has no photos" in val
    assert "unseen accuracy, harmonic mean and AUC cannot be measured" in test
