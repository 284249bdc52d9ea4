"""`czsl predict`."""

import json
import logging
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

import czsl_core
from czsl_core.cli.model_options import ModelOptions
from czsl_core.cli.text import aligned, percent
from czsl_core.collection.csv_export import open_table
from czsl_core.data.images import find_photos
from czsl_core.data.word_lists import read_vocabulary
from czsl_core.data.wording import counted, printable
from czsl_core.errors import UserError
from czsl_core.models.record import FilterKind
from czsl_core.prediction import Prediction, WordScore
from czsl_core.runtime import progress
from czsl_core.vocabulary import Vocabulary, clean_words

if TYPE_CHECKING:
    from czsl_core.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(ModelOptions):
    """Name the object and its state in each photo."""

    photos: tyro.conf.Positional[tuple[str, ...]]
    """Photos, or folders of them."""
    top_k: int = 5
    """How many pairs, attributes and objects to list."""
    vocabulary: str = "auto"
    """model, broad, a file of words, or auto: the model's words for its own objects, else broad."""
    attributes: str | None = None
    """Attributes to choose among, separated by commas."""
    objects: str | None = None
    """Objects to choose among, separated by commas."""
    filter: FilterKind | Literal["auto"] = "auto"
    """known keeps the trained pairs alone. auto is the validated filter, on the model's words."""
    exhaustive: bool = False
    """Embed every pair of a large vocabulary, not only a shortlist. The first run is slow."""
    csv: Path | None = None
    """Write one row a photo to this table, which is valid training data once it is corrected."""
    heatmaps: Path | None = None
    """Write the maps of each photo's best pair to a folder of its own inside this one."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl predict")
    if not options.photos:
        raise UserError("No photo was given: run 'czsl predict PHOTO_OR_FOLDER'.")
    photos = [photo for given in options.photos for photo in _photos_in(given)]
    words = _words(options)
    if options.heatmaps:
        options.heatmaps.mkdir(parents=True, exist_ok=True)  # A bad path fails before the work.
    predictor = czsl_core.load(options.model, backbone=options.backbone, fast=options.fast)
    answers = predictor.predict_many(
        photos,
        options.top_k,
        filter=options.filter,
        low=options.low,
        high=options.high,
        min_score=options.min_score,
        exhaustive=options.exhaustive or None,
        **words,
    )
    answers = chain([next(answers)], answers)  # So does a bad request, before the table is opened.
    outcomes = Counter[str]()
    with (
        open_table(options.csv, predictor.name) if options.csv else nullcontext() as table,
        progress.stage("naming photos", len(photos), "photo")
        if table
        else nullcontext() as advance,
    ):
        for photo, (_, answer) in zip(photos, answers, strict=True):
            _print(photo, answer, options)
            if table and advance:
                table.add(photo, answer)
                advance(1)
            if not isinstance(answer, Prediction):
                outcomes["unreadable"] += 1
                continue
            outcomes["sure" if answer.sure else "not sure"] += 1
            if options.heatmaps:
                _save_maps(predictor, answer, options.heatmaps)
    if (options.csv or options.min_score is not None) and (
        trade_off := predictor.trade_off(options.min_score)
    ):
        log.info("On its held-out photos: %s", trade_off)
    if options.csv:
        tally = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
        log.info("Wrote %s to %s: %s.", counted(len(photos), "row"), options.csv, tally)
    return int("unreadable" in outcomes)


def _print(photo: str | Path, answer: Prediction | Exception, options: Options) -> None:
    if not isinstance(answer, Prediction):
        if options.json:
            print(json.dumps({"image": str(photo), "error": str(answer)}), flush=True)
        else:
            print(f"czsl: {answer}", file=sys.stderr)
    elif options.json:
        print(json.dumps(answer.to_dict()), flush=True)
    elif not options.csv:
        print(_describe(answer), flush=True)


def _save_maps(predictor: "Predictor", answer: Prediction, root: Path) -> None:
    """Each photo's folder is new, so photos of one name, and earlier runs, keep their maps."""
    from czsl_core.heatmaps import explain, save_heatmaps

    path, best = Path(str(answer.image)), answer.pairs[0]
    names = (path.stem[:60] + (f"-{number}" if number > 1 else "") for number in count(1))
    folder = next(root / name for name in names if not (root / name).exists())
    photo = predictor.encode(path)
    save_heatmaps(explain(predictor, photo, (best.attribute, best.object)), photo.image, folder)
    log.info("The maps of %s are in %s.", path.name, folder)


def _photos_in(given: str) -> list[str | Path]:
    if not Path(given).is_dir():
        return [given]
    if not (found := [*find_photos(Path(given))]):
        raise UserError(f"The folder '{given}' holds no photos: give another.")
    return [*found]


def _words(options: Options) -> dict:
    """Read and check the words once, before the model takes seconds to load."""
    named = options.vocabulary in ("auto", "model", "broad")
    words: dict = {
        "vocabulary": options.vocabulary if named else read_vocabulary(Path(options.vocabulary))
    }
    if options.attributes is not None and options.objects is not None:
        return {"vocabulary": Vocabulary.of(options.attributes, options.objects)}
    for kind, typed in (("attribute", options.attributes), ("object", options.objects)):
        if typed is not None:
            words[f"{kind}s"] = clean_words(typed, kind)
    return words


def _describe(prediction: Prediction) -> str:
    branches = list(dict.fromkeys(chain(*(pair.branches for pair in prediction.pairs))))
    pairs = [["pair", "score %", "", *branches]] + [
        [
            pair.name,
            percent(pair.score),
            pair.kind,
            *(percent(pair.branches.get(branch)) for branch in branches),
        ]
        for pair in prediction.pairs
    ]
    among = f"{prediction.candidates:,} pairs of the {prediction.vocabulary} vocabulary"
    if prediction.shortlist:
        among = f"a shortlist of {prediction.shortlist} from {among}"
    lines = [
        *aligned(pairs).splitlines(),
        prediction.summary,
        f"attributes: {_listed(prediction.attributes)}",
        f"objects: {_listed(prediction.objects)}",
        f"Among {among}.",
        *([f"Not sure. {prediction.doubt}"] if prediction.doubt else []),
    ]
    best = prediction.pairs[0].name + ("" if prediction.sure else " (not sure)")
    return f"{printable(prediction.image)}: {best}\n  " + "\n  ".join(lines) + "\n"


def _listed(words: list[WordScore]) -> str:
    return ", ".join(f"{w.name}{' (new)' * w.new} {percent(w.score)}%" for w in words)
