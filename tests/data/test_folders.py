import pytest

from czsl_core.data.loading import Columns, load_dataset, read_listing
from czsl_core.errors import UserError

PAIRS = [("red", "train"), ("sliced", "apple")]


@pytest.mark.parametrize("wrapper", ["", "My photos/"])
@pytest.mark.parametrize(
    "form",
    [
        "{} {}",
        "{}_{}",
        "{}/{}",
        "{}  {} ",
        "{}-{}",
        "{}_{}/images",
        "{}_{}_images",
        "{}_{}/raw_images",
        "{}/photos/{}",
        "{}/{}/full size",
    ],
)
def test_labels_come_from_folder_names(tmp_path, photo, wrapper, form):
    for pair in PAIRS:
        photo(f"{wrapper}{form.format(*pair).title()}/a.png")
    assert sorted(sample.pair for sample in load_dataset(tmp_path).samples) == PAIRS


@pytest.mark.parametrize(
    "form",
    [
        "{2}/{0} {1}",
        "data/{2}/{0}/{1}",
        "{0}_{1}/{2}",
        "{2}_images/{0}_{1}",
        "{2}/images/{0}-{1}",
        "seg_{2}/seg_{2}/{0} {1}",
        "shop/{2}2017/x/{0} {1}",
        "{0} {1}/{2}/img",
        "{0}/{2}/{1}",
    ],
)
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


@pytest.mark.parametrize("wrapper", ["", "shop/"])
@pytest.mark.parametrize(
    "stray", ["cover.png", "test/1.png", "test_images/1.png", "misc/1.png", "red hat/thumbs/a.png"]
)
def test_a_photo_with_no_label_is_named_and_stops_nothing(tmp_path, photo, wrapper, stray):
    *labelled, stray = (photo(wrapper + name) for name in ("old car/a.png", "red hat/a.png", stray))
    listing = read_listing(tmp_path)
    assert [entry.path for entry in listing.entries] == labelled
    assert listing.unlabelled == (stray,)
    assert "Left out 1 photo" in listing.notes[-1]


def test_other_files_are_named_and_clutter_is_not(tmp_path, photo, table):
    for name in ("red hat/a.png", "red hat/@eaDir/a.png/thumb.jpg", "#recycle/wet car/a.png"):
        photo(name)
    for name in ("prices.csv", "red hat/b.cr2", "red hat/Thumbs.db"):
        table("item,price", name)
    table('{"imagePath": "a.png", "shapes": [{"label": "brim"}]}', "red hat/a.json")
    with pytest.raises(UserError, match=r"prices\.csv has no 'image' column"):
        read_listing(tmp_path)
    photo("old car/a.png")
    listing = read_listing(tmp_path)
    assert len(listing.entries) == 2
    assert listing.notes[1].startswith("Left out prices.csv")
    (problem,) = listing.problems
    assert problem.message.startswith("Left out 1 photo in a format that is not read")
    assert "red hat/b.cr2" in problem.message
    assert listing.notes[2:] == (problem.message, "Left out 1 other file: red hat/a.json.")


def test_folder_names_need_not_be_labels(tmp_path, photo):
    path = photo("Camera Roll/a.png")
    assert read_listing(tmp_path, columns=Columns(folder_labels=False)).unlabelled == (path,)


def test_one_split_of_a_dataset_is_that_split(tmp_path, photo):
    photo("test/red hat/a.png")
    assert read_listing(tmp_path / "test").entries[0].split is None
    photo("train/red hat/a.png")
    assert read_listing(tmp_path / "test").entries[0].split == "test"


@pytest.mark.parametrize(
    "form", ["{1}/{0}", "{1}_{0}", "{0}_{1}/front", "batch {2}/{0}-{1}", "a{2}/{0}/{1}"]
)
def test_a_doubtful_layout_asks_and_the_objects_answer(tmp_path, photo, form):
    pairs = [("red", "car"), ("blue", "car"), ("red", "dog")]
    for number, pair in enumerate(pairs):
        photo(f"{form.format(*pair, number)}/a.png")
    with pytest.raises(UserError, match="which words are the objects") as caught:
        read_listing(tmp_path)
    assert "--object-words" in caught.value.hint
    listing = read_listing(tmp_path, columns=Columns(object_words="car, dog"))
    assert sorted(entry.pair for entry in listing.entries) == sorted(pairs)


@pytest.mark.parametrize(
    "folders",
    [
        ["dark red/car", "light red/dog", "dark blue/dog"],
        ["red/sports shoes", "blue/casual shoes", "red/sports socks"],
        ["grade-a/sku-114", "grade-b/sku-115"],
        ["red/t-shirt", "red/cap"],
        ["navy blue/train", "navy blue/car"],
    ],
    ids=str,
)
def test_nested_names_of_several_words_are_not_doubted(tmp_path, photo, folders):
    for folder in folders:
        photo(f"{folder}/a.png")
    pairs = {entry.pair for entry in read_listing(tmp_path).entries}
    assert pairs == {tuple(folder.split("/")) for folder in folders}


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["navy_blue_flip_flops"], "'navy_blue_flip_flops' has 4 words"),
        (["apple", "pear", "hot dog"], "'apple' does not name both"),
        (["dataset/apple", "dataset/pear"], "'apple' does not name both"),
        (["a/b/c", "red hat"], "'a/b/c' has 3 levels"),
        (["train/red hat", "old car"], "'old car' is not inside train"),
        (["red hat", "red hat/more", "old car"], "'red hat/more' is inside a folder"),
        (["."], "no labels"),
        (["train", "test"], "no labels"),
        ([], "no photos"),
    ],
)
def test_unclear_folders_are_refused_with_the_cause(tmp_path, photo, folders, cause):
    for folder in folders:
        photo(f"{folder}/a.png")
    with pytest.raises(UserError, match=cause):
        load_dataset(tmp_path)
