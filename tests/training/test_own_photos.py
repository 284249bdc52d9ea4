"""A shop's path: photos with no split, a model of them all, honest figures, and a new product."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from PIL import Image

import czsl_core
from czsl_core.backbones import load_backbone
from czsl_core.data.dataset import Dataset, Sample
from czsl_core.data.loading import load_dataset
from czsl_core.errors import UserError
from czsl_core.methods.presets import make_settings
from czsl_core.models.record import checkpoint_files, read_record
from czsl_core.runtime import progress
from czsl_core.tasks.folds import deal_folds
from czsl_core.training.auto import contenders
from czsl_core.training.run import Run
from czsl_core.training.tuning import TRIED

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
TINY = {"backbone": "tiny-siglip", "precision": "fp32"}
NETWORK = {"epochs": 1, "width": 16}
PRODUCTS = [(a, o) for a in ("amber", "jade", "plum") for o in ("bowl", "jug", "vase")]


def draw(folder, pairs, count, seed):
    """Each word is a fixed pattern on half of the picture, under noise that makes all differ."""

    def pattern(word):
        return np.random.default_rng([*word.encode()]).integers(256, size=(2, 4, 3))

    random, rows = np.random.default_rng(seed), []
    for pair in pairs:
        for _ in range(count):
            blocks = np.vstack([*map(pattern, pair)]) + random.normal(0, 25, (4, 4, 3))
            path = folder / f"{seed}-{len(rows)}.png"
            Image.fromarray(blocks.clip(0, 255).astype(np.uint8).repeat(8, 0).repeat(8, 1)).save(
                path
            )
            rows.append((str(path), *pair))
    return pd.DataFrame(rows, columns=["image", "attribute", "object"])


def accuracy(model, frame, **options):
    named = [said.pairs[0].name for _, said in model.predict_many(frame.image, 1, **options)]
    return (frame.attribute + " " + frame.object == named).mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def photos(folder):
    """Eight of the nine products."""
    return draw(folder, PRODUCTS[1:], 6, seed=0)


@pytest.fixture(scope="module")
def later(folder):
    return draw(folder, PRODUCTS[1:], 4, seed=1)


@pytest.fixture(scope="module")
def shop(folder, photos):
    return czsl_core.train(photos, folder / "model", **TINY)


def test_the_model_learns_from_every_photo_and_every_pair(shop, later):
    record = shop.model.record
    assert (record.method, record.training_photos) == ("few-shot", 48)
    assert set(record.seen_pairs) == set(PRODUCTS[1:]) and shop.model.statistics.counts.sum() == 48
    assert accuracy(shop, later) > 0.9
    trained, new, *_, choice = shop.summary()
    assert trained.startswith(f"Seen pairs: right on {record.held_out.right} of 48 held-out")
    assert new.startswith(f"Unseen pairs: right on {record.first_answers.new.right} of 48 held-out")
    assert choice == "auto chose few-shot: there are too few photos to try cams."


def test_by_default_it_names_a_pair_with_no_photo(tmp_path):
    reached = []
    for withheld in PRODUCTS[:4]:
        data = draw(tmp_path, [pair for pair in PRODUCTS if pair != withheld], 6, seed=0)
        model = czsl_core.train(data, tmp_path / "model", overwrite=True, **TINY)
        unseen = draw(tmp_path, [withheld], 8, seed=2)
        reached.append(accuracy(model, unseen, vocabulary="model"))
        assert accuracy(model, unseen, filter="known") == 0
    assert np.mean(reached) > 0.8


def test_labels_that_can_only_be_memorised_give_poor_figures(folder, photos, tmp_path, caplog):
    shuffled = photos.assign(image=photos.image.sample(frac=1, random_state=0).to_numpy())
    model = czsl_core.train(shuffled, tmp_path, **TINY, method="linear-probe", inverse_penalty=1e6)
    assert accuracy(model, shuffled, filter="known") > 0.7
    result = czsl_core.evaluate(model, shuffled)
    assert result.images == 48 and result.accuracy < 0.35
    assert ("did not help" in caplog.text) != result.first_answers.overall.beats_zero_shot


def test_a_download_evaluates_on_its_own_data_by_cross_validation(shop, folder, photos, tmp_path):
    for file in checkpoint_files(folder / "model"):
        shutil.copy(file, tmp_path)
    result, record = (
        czsl_core.evaluate(tmp_path, photos, compare_with=["zero-shot"]),
        shop.model.record,
    )
    assert result.tally == record.held_out and "cross-validation" in result.notes[-1]
    assert result.first_answers == record.first_answers and result.auc is not None
    assert result.figures() == pytest.approx(record.validation["closed"])
    assert result.rivals[0].figures() == pytest.approx(record.validation["zero-shot closed"])
    assert result.rivals[0].accuracy == result.zero_shot_accuracy < result.accuracy


def test_its_own_figures_follow_the_labels_as_they_are_now(shop, photos):
    mended = photos.copy()
    mended.loc[:11, "attribute"] = "teal"
    before, after = (czsl_core.evaluate(shop, each) for each in (photos, mended))
    assert after.trained_accuracy <= 0.75 < before.trained_accuracy
    assert after.attr_acc <= 0.75 < before.attr_acc and after.auc < before.auc


def test_its_own_data_gives_the_figures_of_the_open_world_and_of_seen_pairs_alone(shop, photos):
    every, known = (
        czsl_core.evaluate(shop, photos, world="open", filter=kind, compare_with=["zero-shot"])
        for kind in ("none", "known")
    )
    assert every.figures() == pytest.approx(shop.model.record.validation["open"])
    assert (every.pairs, known.pairs, known.unseen) == (9, 7, 0)
    assert every.images == known.images == known.rivals[0].images == 48
    assert known.new_accuracy == 0 < every.new_accuracy
    assert known.trained_accuracy == known.seen == every.seen


def test_another_filter_on_its_own_data_asks_for_other_photos(shop, photos):
    with pytest.raises(UserError, match="evaluate it on other photos"):
        czsl_core.evaluate(shop, photos, world="open", filter="similarity", low=0.5)


def test_new_photos_are_scored_whole_and_old_ones_among_them_left_out(shop, photos, later):
    result = czsl_core.evaluate(shop, pd.concat([later, photos[:3]]))
    assert (result.images, result.accuracy) == (32, accuracy(shop, later))
    assert "Left out 3 photos" in result.notes[0]


def test_it_is_sure_of_its_own_kind_of_photo_and_not_of_others(shop, later):
    # Other patterns would not do: to random weights, many lie as near as the shop's own photos.
    foreign = [
        Image.new("RGB", (32, 32), colour) for colour in itertools.product((0, 255), repeat=3)
    ]
    own, others = (
        [said for _, said in shop.predict_many(images, vocabulary="model")]
        for images in (later.image, foreign)
    )
    assert np.mean([said.sure for said in own]) > 0.7
    assert np.mean([not said.sure and "unlike" in said.doubt for said in others]) > 0.6


def test_the_least_score_moves_the_trade(shop, later):
    said = next(s for _, s in shop.predict_many(later.image) if s.sure and s.pairs[0].score < 1)
    score = said.pairs[0].score
    assert shop.predict(said.image, min_score=score * 0.99).sure
    assert "score" in shop.predict(said.image, min_score=(1 + score) / 2).doubt
    assert shop.trade_off(0) != shop.trade_off(1)
    with pytest.raises(UserError, match="from 0 to 1"):
        shop.predict(said.image, min_score=50)


@pytest.mark.parametrize("model", ["zero-shot", FORMAT_1 / "csp"], ids=["zero-shot", "format 1"])
def test_with_no_fitted_threshold_sure_is_more_likely_than_not(model, later):
    model = czsl_core.load(model, backbone="tiny-siglip" if model == "zero-shot" else None)
    verdicts, likeliest = set(), model.predict(later.image[0], vocabulary="broad").objects[0].name
    for attributes in (["wet"], [f"shade{number}" for number in range(30)]):
        said = model.predict(later.image[0], attributes=attributes, objects=[likeliest])
        assert said.sure == (said.pairs[0].score >= 0.5)
        verdicts.add(said.sure)
    assert verdicts == {True, False} and model.trade_off() is None


def test_no_stored_vector_is_a_photos_embedding(shop, folder, photos):
    stored = safetensors.torch.load_file(next((folder / "model").glob("statistics-*")))
    rows = np.vstack([stored[name].float().numpy() for name in ("means", "directions")])
    gaps = np.linalg.norm(rows[:, None] - shop.embed(photos.image), axis=-1)
    assert gaps.min() > 0.02


def test_a_list_of_products_answers_among_them_alone(folder, tmp_path):
    products = [("sku-114", "tin"), ("sku-115", "tin"), ("vanilla", "milk")]
    model = czsl_core.train(draw(folder, products, 2, seed=4), tmp_path, **TINY)
    later = draw(folder, products, 2, seed=5)
    assert model.predict(later.image[0], vocabulary="model").candidates == 3
    assert accuracy(model, later, vocabulary="model") == 1
    for options in ({"filter": "none"}, {"new_pairs": 0.3}):
        assert model.predict(later.image[0], vocabulary="model", **options).candidates == 6


def test_one_photo_a_pair_trains_and_says_that_nothing_was_measured(folder, tmp_path, caplog):
    model = czsl_core.train(draw(folder, PRODUCTS[:2], 1, seed=6), tmp_path, **TINY)
    assert "No photo could be held out" in caplog.text and not model.model.record.held_out
    assert model.model.statistics.counts.tolist() == [1, 1]


@pytest.mark.parametrize("method", ["cams", "baseline"])
def test_a_named_method_answers_and_is_trained_on_every_photo(photos, later, tmp_path, method):
    steps = {}
    with progress.watch(lambda now: steps.update({now.stage: now.total})):
        model = czsl_core.train(photos, tmp_path, **TINY, **NETWORK, method=method, batch_size=2)
    assert steps["training"] == 24 > steps["training without fold 1"]
    terms = model.predict(later.image[0], vocabulary="model").pairs[0].terms
    assert terms.keys() - {"balance"} == set(model.model.method.branches)
    assert not (tmp_path / "run" / "folds").exists()


def test_auto_tries_a_network_whose_settings_are_given_and_keeps_the_better(photos, tmp_path):
    record = czsl_core.train(photos, tmp_path, **TINY, **NETWORK).model.record
    assert record.method == "few-shot" and record.auto["few-shot"] > record.auto["cams"] > 0
    assert f"over cams with {record.auto['cams']:.1%}" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("counts", "given", "networks"),
    [
        ((333, 333, 333), {}, []),
        ((334, 333, 333), {}, [("cams", "large")]),
        ((200, 50, 50), {}, [("cams", "large")]),
        ((199, 51, 50), {}, []),
        ((200, 50, 49), {}, []),
        ((5, 5, 5), {"max_photos": 10}, []),
        ((5, 5, 5), {"accumulation": 2}, []),
        ((334, 333, 333), {"accumulation": 2}, [("cams", "large")]),
        ((334, 333, 333), {"epochs": 2}, [("cams", "quick")]),
    ],
)
def test_auto_tries_a_network_on_many_or_uneven_photos(counts, given, networks):
    pairs = [pair for pair, count in zip(PRODUCTS, counts, strict=False) for _ in range(count)]
    samples = tuple(Sample(Path(f"{at}.png"), *pair, "train") for at, pair in enumerate(pairs))
    tried = contenders(make_settings("auto", **given), Dataset("shop", samples))
    assert [(each.method, each.preset) for each in tried] == [("few-shot", "quick"), *networks]


def test_auto_tunes_a_probe_on_many_photos_with_a_validation_split(
    tiny_data, tmp_path, monkeypatch
):
    assert (
        "linear-probe" not in czsl_core.train(tiny_data, tmp_path / "few", **TINY).model.record.auto
    )
    monkeypatch.setattr("czsl_core.tasks.pairs._MANY_PHOTOS", 10)
    monkeypatch.setattr("czsl_core.tasks.pairs._has_enough_data_for_cams", lambda _: False)
    monkeypatch.setattr("czsl_core.training.new_model.choose", lambda models: models[-1])
    monkeypatch.setitem(TRIED, "inverse_penalty", (1e-6, 7.0))
    settings = czsl_core.train(tiny_data, tmp_path / "many", **TINY).model.record.settings
    assert (settings.method, settings.inverse_penalty) == ("linear-probe", 7.0)


def test_test_photos_change_nothing_of_the_model(shop, folder, photos, tmp_path):
    unseen = draw(folder, PRODUCTS[:1], 4, seed=12)
    data = pd.concat([photos.assign(split="train"), unseen.assign(split="test")])
    model = czsl_core.train(data, tmp_path, **TINY)
    assert model.model.record == shop.model.record
    result = czsl_core.evaluate(model, data)
    assert (result.images, result.trained_accuracy) == (4, None) and result.new_accuracy > 0.5


def test_a_large_grid_still_names_new_pairs_with_no_prompt_for_each(folder, tmp_path, monkeypatch):
    for module in ("tasks.pairs", "training.trainer", "methods.few_shot", "scoring.pair_grid"):
        monkeypatch.setattr(f"czsl_core.{module}.MAX_SAVED_PAIRS", 4)
    model = czsl_core.train(draw(folder, PRODUCTS[1:], 6, seed=0), tmp_path, **TINY)
    prompts = " ".join(model.model.method.prompts.saved_text)
    assert "jade" in prompts and "jade jug" not in prompts
    assert accuracy(model, draw(folder, PRODUCTS[:1], 8, seed=2), vocabulary="model") > 0.6


def test_too_many_pairs_are_refused_before_any_photo_is_encoded(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("czsl_core.training.new_model.MAX_TRAINED_PAIRS", 7)
    monkeypatch.setattr(type(load_backbone("tiny-siglip")), "embed_patches", None)
    for options in (TINY, {"start_from": FORMAT_1 / "csp"}):
        with pytest.raises(UserError, match="past the limit of 7"):
            czsl_core.train(photos, tmp_path, **options)


def test_the_probe_learns_each_of_a_photos_labels(photos, later, tmp_path):
    shiny = photos[photos.object == "jug"].assign(attribute="shiny")
    options = {"method": "linear-probe", "zero_shot_weight": 0}
    model = czsl_core.train(pd.concat([photos, shiny]), tmp_path, **TINY, **options)
    shiny_jug = model.scores(later.image, filter="known")["shiny jug"].to_numpy()
    # Each jug has two labels, so each of them is due half of its probability.
    assert shiny_jug[later.object == "jug"].mean() == pytest.approx(0.5, abs=0.15)


def test_a_fixed_cameras_photos_are_dealt_into_folds(tmp_path):
    random, rows = np.random.default_rng(0), []
    scene = random.integers(256, size=(4, 4, 3)).repeat(16, 0).repeat(16, 1).astype(np.uint8)
    for number, pair in enumerate(PRODUCTS[:3] * 5):
        pixels = scene.copy()
        pixels[0, number] = 0
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        rows.append((str(tmp_path / f"{number}.png"), *pair))
    frame = pd.DataFrame(rows, columns=["image", "attribute", "object"])
    folds = deal_folds(load_dataset(frame, keep_whole=True), seed=0, withhold_pairs=True)
    assert [len(fold.split("val")) for fold in folds] == [3] * 5


def test_a_resume_after_the_last_epoch_gives_the_same_model(
    shop, folder, photos, tmp_path, monkeypatch
):
    def stop(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "finish", stop)
        czsl_core.train(photos, tmp_path, **TINY)
    czsl_core.train(photos, tmp_path, resume=True)
    assert read_record(tmp_path) == read_record(folder / "model")


def test_each_photo_passes_through_the_tower_once(folder, tmp_path, monkeypatch):
    backbone, passed = load_backbone("tiny-siglip"), []
    embed = type(backbone).embed_patches
    monkeypatch.setattr(
        type(backbone), "embed_patches", lambda b, x: passed.append(len(x)) or embed(b, x)
    )
    data = draw(folder, PRODUCTS[:4], 3, seed=8).assign(split=["train", "val", "test"] * 4)
    model = czsl_core.train(data, tmp_path, **TINY | {"precision": "auto"}, method="csp", epochs=1)
    for split in ("train", "val"):
        czsl_core.evaluate(model, data, split=split, compare_with=["zero-shot"])
    assert sum(passed) == 8
    whole = draw(folder, PRODUCTS[:4], 3, seed=11)
    model = czsl_core.train(whole, tmp_path / "whole", **TINY | {"precision": "auto"}, **NETWORK)
    czsl_core.evaluate(model, whole, world="open", filter="known")
    assert sum(passed) == 8 + 12


def test_folds_spread_each_pair_and_keep_copies_together(photos, tmp_path):
    copy = shutil.copy(photos.image[0], tmp_path / "copy.png")
    data = load_dataset(pd.concat([photos, photos[:1].assign(image=str(copy))]), keep_whole=True)
    folds, copies = (
        [*deal_folds(data, seed=0, withhold_pairs=True)],
        {Path(copy), Path(photos.image[0])},
    )
    as_trained = [s.path for f in folds for s in f.split("val") if s.pair in f.pairs("train")]
    assert sorted(as_trained) == sorted(sample.path for sample in data.samples)
    assert sorted(p for f in folds for p in f.pairs("val") - f.pairs("train")) == PRODUCTS[1:]
    for fold in folds:
        assert len(copies & {sample.path for sample in fold.split("val")}) in (0, 2)
        assert all(mask.all() for mask in fold.vocabulary.words_in_seen_pairs)


def test_a_product_is_added_without_the_old_photos(czsl, shop, folder, later, tmp_path):
    product = [("sku-114", "teapot")]
    draw(folder, product, 5, seed=9).to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "grown"
    added = czsl("train", "--from", folder / "model", "--data", tmp_path / "new.csv", "--out", out)
    assert added.status == 0 and "of 5 held-out new photos" in added.out
    grown, more = czsl_core.load(out), draw(folder, product, 4, seed=10)
    best = grown.predict(more.image[0]).pairs[0]
    assert accuracy(grown, more) == 1 and best.seen and not best.new
    assert accuracy(grown, later, filter="known") > 0.9
    assert czsl_core.evaluate(grown, tmp_path / "new.csv").images == 5
    with pytest.raises(UserError, match="no training photo that is new"):
        czsl_core.train(tmp_path / "new.csv", tmp_path / "again", start_from=out)


@pytest.mark.parametrize(
    "options",
    [{"words": "soft", "lora_rank": 2, "lora_targets": "all"}, {"words": "composed"}, None],
    ids=str,
)
def test_a_product_is_added_to_a_model_that_has_no_classifier(
    trained, tiny_data, folder, tmp_path, options
):
    start = trained("cams", **options) if options else FORMAT_1 / "cds"
    product, old = [("sku-114", "teapot")], sorted(tiny_data.parent.glob("*-6.png"))
    grown = czsl_core.train(draw(folder, product, 5, seed=9), tmp_path, start_from=start)
    assert accuracy(grown, draw(folder, product, 4, seed=10), vocabulary="model") >= 0.5
    before, after = (model.scores(old).idxmax(axis=1) for model in (czsl_core.load(start), grown))
    assert list(before) == list(after)


def test_an_added_word_takes_no_older_pairs_photos(trained, tiny_dataset, folder, tmp_path):
    base, old = czsl_core.load(trained("cams")), [s.path for s in tiny_dataset.split("test")]
    grown = czsl_core.train(
        draw(folder, [("peeled", "onion")], 5, 9), tmp_path, start_from=trained("cams")
    )
    before, after = base.scores(old), grown.scores(old)
    assert np.allclose(after[before.columns], before, atol=0.01)


def test_the_table_of_predictions_is_training_data(czsl, shop, folder, later, tmp_path):
    inbox, table = tmp_path / "inbox", tmp_path / "tags.csv"
    inbox.mkdir()
    for number, path in enumerate(later.image[:3]):
        shutil.copy(path, inbox / f"{number}.png")
    (inbox / "bad.png").write_text("not a photo")
    table.write_text("my corrections")
    result = czsl("predict", inbox, "--model", folder / "model", "--csv", table, "--json")
    rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert list(rows[0]) == ["image", "attribute", "object", "score", "sure", "model", "error"]
    assert result.status == 1 and rows[0]["image"] == "inbox/0.png" and rows[-1]["error"]
    assert rows[0]["sure"] == json.dumps(json.loads(result.out.splitlines()[0])["sure"])
    assert [s.pair for s in load_dataset(table, keep_whole=True).samples] == [PRODUCTS[1]] * 3
    assert (tmp_path / "tags.csv.1.bak").read_text() == "my corrections"


@pytest.fixture(scope="module")
def products(folder):
    """Their 34 x 34 grid is too large for a checkpoint to hold every pair's embedding."""
    pairs = [(f"lot-{number}", f"sku-{number}0") for number in range(34)]
    return draw(folder, pairs, 4, seed=20), draw(folder, pairs, 1, seed=21)


def test_many_added_products_are_named_whatever_top_k_is(trained, products, tmp_path):
    added, new_photos = products
    model = czsl_core.train(added, tmp_path, start_from=trained("cams"))
    assert len(model.model.method.vocabulary) > 1_024
    assert accuracy(model, new_photos) == accuracy(model, new_photos, filter="known") > 0.5
    for photo in new_photos.image[:4]:
        few, many = (model.predict(photo, top_k) for top_k in (5, 50))
        assert few.pairs == many.pairs[:5] and few.shortlist is None


def test_a_network_scores_every_pair_of_a_large_grid_with_no_text_tower(
    products, tmp_path, monkeypatch
):
    photos, new_photos = products
    options = {"method": "baseline", "new_pairs": 0.1, "epochs": 4, "word_lr": 0.05}
    model = czsl_core.train(photos, tmp_path, **TINY, **options)
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path / "empty"))
    monkeypatch.setitem(vars(model.model.backbone), "encode_text", None)
    prediction = model.predict(new_photos.image[0], vocabulary="model")
    assert (prediction.candidates, prediction.shortlist) == (34 * 34, None)
    assert accuracy(model, new_photos, vocabulary="model") > 0.5


def test_an_added_product_is_found_among_many_typed_words(trained, folder, tmp_path):
    product = [("lot-90", "sku-900")]
    model = czsl_core.train(draw(folder, product, 5, seed=9), tmp_path, start_from=trained("cams"))
    words = {
        "attributes": ["lot-90", *(f"shade{number}" for number in range(20))],
        "objects": ["sku-900", *(f"thing{number}" for number in range(20))],
    }
    new_photos = draw(folder, product, 4, seed=10)
    assert model.predict(new_photos.image[0], **words).shortlist
    assert accuracy(model, new_photos, **words) >= accuracy(model, new_photos) >= 0.5


def test_both_rows_of_a_comparison_count_the_same_photos(shop, photos, later, tmp_path):
    # The later photos are labelled wrongly, so a row that left them out would be far better.
    both = pd.concat([photos, later.assign(image=later.image.to_numpy()[::-1])])
    newer = czsl_core.train(both, tmp_path, **TINY)
    result = czsl_core.evaluate(newer, both, compare_with=[shop])
    (older,) = result.rivals
    for kind in ("answers", "withheld"):
        own, theirs = ({answer.path for answer in getattr(each, kind)} for each in (result, older))
        assert own == theirs and own
    assert older.images == 80 and older.seen == pytest.approx(older.trained_accuracy, abs=0.1)
    assert older.seen < shop.model.record.validation["closed"]["seen"] - 0.2


def test_a_setting_of_another_method_is_never_silently_ignored(czsl, tiny_data, tmp_path):
    flags = "--data", tiny_data, "--out", tmp_path / "model", "--backbone", "tiny-siglip"
    refused = czsl("train", *flags, "--inverse-penalty", 100)
    assert refused.status and "inverse_penalty" in refused.err and not any(tmp_path.iterdir())
    named = czsl("train", *flags, "--inverse-penalty", 100, "--method", "few-shot")
    assert named.status == 0 and "few-shot has no setting inverse_penalty" in named.err
