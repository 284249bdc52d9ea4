"""`czsl predict`."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

import czsl_core
from czsl_core.cli.model_options import ModelOptions
from czsl_core.cli.photo_arguments import photos_in
from czsl_core.cli.text import aligned
from czsl_core.collection.csv_export import chosen_fields, open_table
from czsl_core.data.box_formats import BoxFormat
from czsl_core.data.boxes import Box, as_box, box_text
from czsl_core.data.images import PhotoError
from czsl_core.data.readers.columns import Columns
from czsl_core.data.word_lists import read_vocabulary
from czsl_core.data.wording import as_lines, counted, percent, printable, some_of
from czsl_core.errors import UserError
from czsl_core.models.field_figures import field_sentences
from czsl_core.models.record import FilterKind
from czsl_core.prediction import FieldScore, Prediction, WordScore
from czsl_core.runtime import progress
from czsl_core.vocabulary import UNGROUPED, Vocabulary, clean_words, parse_groups

if TYPE_CHECKING:
    from czsl_core.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Options(ModelOptions):
    """Predict the attribute and the object in each photo, such as "sliced apple"."""

    photos: tyro.conf.Positional[tuple[str, ...]] = ()
    """Photos, or folders of them."""
    data: Path | None = None
    """A table that lists the photos, to use instead of photo paths. A copy of the table with its
    blank cells filled is written to --csv.
    """
    image_column: str | None = None
    """That table's column of photo paths, if it has an unusual name."""
    photo_folder: Path | None = None
    """The folder with that table's photos, if they are not found beside the table."""
    box_format: Annotated[BoxFormat | None, tyro.conf.arg(metavar="FORMAT")] = None
    """The format of that table's bounding boxes, if its headers do not show it. See czsl train."""
    top_k: int = 5
    """How many pairs, attributes and objects to list."""
    vocabulary: str = "auto"
    """The attributes and objects to choose among: model (the model's own vocabulary), broad (the
    built-in vocabulary), a vocabulary file, or auto. With auto, the model's own vocabulary is used
    for photos of the objects that it knows, and the built-in one for other photos.
    """
    attributes: str | None = None
    """Attributes to choose among, separated by commas."""
    groups: tuple[str, ...] = ()
    """Your own fields and their values, to predict with no training, as in colour=red,blue
    fit=loose,tight.
    """
    objects: str | None = None
    """Objects to choose among, separated by commas."""
    filter: FilterKind | Literal["auto"] = "auto"
    """The filter that removes implausible pairs from the candidates. known keeps only the seen
    pairs. auto applies the filter that was chosen in validation, when the model's own vocabulary is
    used.
    """
    new_pairs: float | None = None
    """The share of these photos that you expect to show an unseen pair (one with no training
    photo), from 0 to 1.
    """
    exhaustive: bool = False
    """Score every pair of a large new vocabulary, instead of a shortlist. The first run is slow,
    because it embeds all the pairs.
    """
    box: str | None = None
    """Predict for only this part of the photo: LEFT,TOP,RIGHT,BOTTOM, in pixels of the upright
    photo.
    """
    detect: bool = False
    """Detect the main objects, and predict for each one. The detector is downloaded on first use.
    """
    max_regions: int = 8
    """The maximum number of objects that --detect lists for a photo."""
    csv: Path | None = None
    """Write the predictions to this CSV file, with one row for each photo or box. Once you have
    corrected it, it can be used as training data.
    """
    fields: str | None = None
    """The attribute groups that get their own column in --csv, such as colour,material. A model
    that was trained on a catalogue writes its fields by default.
    """
    heatmaps: Path | None = None
    """Save heatmaps of each photo's top-1 pair in this folder, with a subfolder for each photo."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl predict")
    if options.data:
        return _fill_table(options, options.data)
    if not options.photos:
        raise UserError("No photo was given: run 'czsl predict PHOTO_OR_FOLDER'.")
    photos = [photo for given in options.photos for photo in photos_in(given)]
    request = _request(options)
    box = None if options.box is None else as_box(options.box.split(","))
    if options.heatmaps:
        options.heatmaps.mkdir(parents=True, exist_ok=True)  # A bad path fails before the work.
    predictor = czsl_core.load(options.model, backbone=options.backbone, fast=options.fast)
    fields = _fields(predictor, options, request)
    answers = _answers(predictor, photos, box, options, **request)
    answers = chain([next(answers)], answers)  # So does a bad request, before the table is opened.
    outcomes, has_boxes = Counter[str](), options.detect or box is not None
    output = (
        open_table(options.csv, predictor.name, has_boxes, fields) if options.csv else nullcontext()
    )
    with (
        output as table,
        progress.stage("predicting", len(photos), "photo") if table else nullcontext() as advance,
    ):
        for photo, answer in zip(photos, answers, strict=True):
            _print(photo, answer, options, fields)
            if table and advance:
                table.add(photo, answer)
                advance(1)
            if not isinstance(answer, Prediction):
                outcomes["unreadable"] += 1
                continue
            for each in answer.regions or [answer]:
                outcomes["confident" if each.sure else "not confident"] += 1
                if options.heatmaps:
                    _save_maps(predictor, each, options.heatmaps)
    if options.csv or options.min_score is not None:
        _log_trade_off(predictor, options, fields)
    if options.csv:
        tally = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
        log.info("Wrote %s to %s: %s.", counted(outcomes.total(), "row"), options.csv, tally)
    return int("unreadable" in outcomes)


def _fill_table(options: Options, source: Path) -> int:
    from czsl_core.collection.filling import TableFiller, read_table_to_fill  # It imports torch.

    if options.photos or options.box or options.detect or options.heatmaps:
        raise UserError(
            "--data lists the photos, so it cannot be used with a photo, --box, --detect or "
            "--heatmaps."
        )
    if not options.csv:
        raise UserError("--data fills a copy of the table: name that copy with --csv.")
    columns = Columns(
        options.image_column, photo_folder=options.photo_folder, box_format=options.box_format
    )
    table, request = read_table_to_fill(source, columns), _request(options)
    predictor = czsl_core.load(options.model, backbone=options.backbone, fast=options.fast)
    fields = _fields(predictor, options, request)
    filler = TableFiller(table, fields, predictor.model.record.object_field)
    with progress.stage("predicting", len(filler.photos), "photo") as advance:
        for photo, answer in predictor.predict_many(filler.photos, options.top_k, **request):
            _print(str(photo), answer, options, fields)
            filler.add(Path(str(photo)), answer)
            advance(1)
    filler.write(options.csv)
    _log_trade_off(predictor, options, fields)
    log.info("Wrote %s. %s", options.csv, filler.summary())
    return int(filler.has_errors)


def _fields(predictor: "Predictor", options: Options, request: dict[str, Any]) -> list[str]:
    """The fields to show. Typed attributes that they would leave out are refused."""
    from czsl_core.scoring.candidates import Request  # It imports torch.

    if options.groups:
        typed = [*dict.fromkeys(parse_groups(options.groups, str.strip).values())]
        return chosen_fields(typed, typed, options.fields)
    fields = chosen_fields(*predictor.task.field_names(predictor.model), options.fields)
    if fields and (options.fields or options.csv):
        candidates = predictor.resolver.choose(Request(**request))
        words = candidates.grid.groups
        outside = [
            word for word in words.attributes if words.group_of.get(word, UNGROUPED) == UNGROUPED
        ]
        if candidates.vocabulary_name == "typed" and outside:
            raise UserError(
                f"No field of this model has {some_of(outside)}, so no column could hold the "
                "prediction.",
                hint="Give each field with its values, as in --groups pattern=solid,striped.",
            )
    return fields


def _log_trade_off(predictor: "Predictor", options: Options, fields: list[str]) -> None:
    if options.groups:
        return  # The held-out photos were not asked about these fields.
    model = predictor.model
    tallies = model.record.field_judge.tallies(model.photos.answers, options.min_score)
    if shown := {name: tallies[name] for name in fields if name in tallies}:
        log.info("On its held-out photos:%s", as_lines([*field_sentences(shown)]))
    elif trade_off := predictor.trade_off(options.min_score):
        log.info("On its held-out photos: %s", trade_off)


def _answers(
    predictor: "Predictor",
    photos: list[str | Path],
    box: Box | None,
    options: Options,
    **request: Any,
) -> Iterator[Prediction | PhotoError]:
    if box is None and not options.detect:
        yield from (each for _, each in predictor.predict_many(photos, options.top_k, **request))
        return
    for path in photos:
        try:
            photo = predictor.encode(path, box)
            if options.detect:
                yield predictor.predict_with_regions(
                    photo, options.top_k, options.max_regions, **request
                )
            else:
                yield predictor.predict(photo, options.top_k, **request)
        except PhotoError as error:
            yield error


def _print(
    photo: str | Path, answer: Prediction | Exception, options: Options, fields: list[str]
) -> None:
    if not isinstance(answer, Prediction):
        if options.json:
            print(json.dumps({"image": str(photo), "error": str(answer)}), flush=True)
        else:
            print(f"czsl: {answer}", file=sys.stderr)
    elif options.json:
        print(json.dumps(answer.to_dict()), flush=True)
    elif not options.csv:
        print(_describe(answer, fields), flush=True)


def _save_maps(predictor: "Predictor", answer: Prediction, root: Path) -> None:
    """Each photo's folder is new, so photos of one name, and earlier runs, keep their maps."""
    from czsl_core.heatmaps import explain, save_heatmaps

    path, best = Path(str(answer.image)), answer.pairs[0]
    names = (path.stem[:60] + (f"-{number}" if number > 1 else "") for number in count(1))
    folder = next(root / name for name in names if not (root / name).exists())
    photo = predictor.encode(path, answer.box)
    save_heatmaps(explain(predictor, photo, (best.attribute, best.object)), photo.image, folder)
    log.info("The heatmaps of %s are in %s.", path.name, folder)


def _request(options: Options) -> dict[str, Any]:
    return _words(options) | {
        "filter": options.filter,
        "low": options.low,
        "high": options.high,
        "min_score": options.min_score,
        "new_pairs": options.new_pairs,
        "exhaustive": options.exhaustive or None,
    }


def _words(options: Options) -> dict:
    """Read and check the words once, before the model takes seconds to load."""
    named = options.vocabulary in ("auto", "model", "broad")
    words: dict = {
        "vocabulary": options.vocabulary if named else read_vocabulary(Path(options.vocabulary))
    }
    if options.groups:
        if options.attributes is not None:
            raise UserError("--groups lists the attributes, so leave out --attributes.")
        parse_groups(options.groups)
        words["groups"] = options.groups
    if options.attributes is not None and options.objects is not None:
        return {"vocabulary": Vocabulary.of(options.attributes, options.objects)}
    for kind, typed in (("attribute", options.attributes), ("object", options.objects)):
        if typed is not None:
            words[f"{kind}s"] = clean_words(typed, kind)
    return words


def _describe(prediction: Prediction, fields: list[str]) -> str:
    branches = list(dict.fromkeys(chain(*(pair.branches for pair in prediction.pairs))))
    headings = ["pair branch" if branch == "pair" else branch for branch in branches]
    pairs = [["pair", "score %", "", *headings]] + [
        [
            pair.name,
            percent(pair.score),
            pair.kind,
            *(percent(pair.branches.get(branch)) for branch in branches),
        ]
        for pair in prediction.pairs
    ]
    vocabulary = "built-in" if prediction.vocabulary == "broad" else prediction.vocabulary
    among = f"{prediction.candidates:,} pairs of the {vocabulary} vocabulary"
    if prediction.shortlist:
        among = f"a shortlist of {prediction.shortlist} from {among}"
    lines = [
        *aligned(pairs).splitlines(),
        *([prediction.summary] if prediction.description else []),
        *(_field(name, prediction.fields[name]) for name in fields if name in prediction.fields),
        f"attributes: {_listed(prediction.attributes)}",
        f"objects: {_listed(prediction.objects)}",
        f"Among {among}.",
        *([f"Not confident. {prediction.doubt}"] if prediction.doubt else []),
    ]
    if prediction.regions is not None:
        lines += ["", *_describe_regions(prediction.regions).splitlines()]
    where = printable(prediction.image)
    if prediction.box:
        where += f", box {box_text(prediction.box)}"
    return f"{where}: {_headline(prediction)}\n  " + "\n  ".join(lines) + "\n"


def _describe_regions(regions: list[Prediction]) -> str:
    if not regions:
        return "No object that this model knows was detected."
    rows = [["object", "score %", "box", "other attributes"]]
    for region in regions:
        assert region.box
        also = ", ".join(each.name for each in region.description[1:])
        rows.append([_headline(region), percent(region.pairs[0].score), box_text(region.box), also])
    return aligned(rows)


def _field(name: str, said: FieldScore) -> str:
    return f"{name}: " + ", ".join(
        f"{each.value} {percent(each.score)}%" + ("" if each.sure else " (not confident)")
        for each in (said, *said.others)
    )


def _headline(prediction: Prediction) -> str:
    return prediction.pairs[0].name + ("" if prediction.sure else " (not confident)")


def _listed(words: list[WordScore]) -> str:
    return ", ".join(f"{w.name}{' (new)' if w.new else ''} {percent(w.score)}%" for w in words)
