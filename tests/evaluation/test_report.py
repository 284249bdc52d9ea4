import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

import czsl_core
from czsl_core.data.inspection import inspect_dataset
from czsl_core.evaluation import plots
from czsl_core.evaluation.report import write_report
from czsl_core.metrics import Metrics
from czsl_core.models.history import EpochResult
from czsl_core.models.record import FilterRecord, Trial

CURVE = Metrics(0.9, 0.5, 0.6, 0.4, 0.7, 0.8, ((0.0, 0.9), (0.5, 0.7)))
AWKWARD = r"_$\nope{$ <img src=x> 苹果"


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_evaluate_writes_a_report_of_the_same_figures(czsl, trained, tiny_data, tmp_path):
    flags = ("--model", trained(), "--data", tiny_data, "--json", "--report", tmp_path / "report")
    printed = json.loads(czsl("evaluate", *flags).out)

    written = json.loads((tmp_path / "report/report.json").read_text())
    assert (written["auc"], written["ece"]) == (printed["auc"], printed["ece"])
    assert sum(pair["photos"] for pair in written["pairs"]) == printed["images"]
    page = (tmp_path / "report/index.html").read_text()
    for picture in ("curve.png", "accuracy.png", "tsne.png"):
        assert f'src="{picture}"' in page
        assert (tmp_path / "report" / picture).is_file()


def test_the_mistakes_are_those_of_predict_and_words_stay_text(tiny_dataset, tmp_path):
    word = AWKWARD.strip("_")
    renamed = [replace(s, object=word) if s.object == "ladder" else s for s in tiny_dataset.samples]
    dataset = replace(tiny_dataset, samples=tuple(renamed))
    predictor = czsl_core.load("zero-shot", backbone="tiny-siglip")

    report = write_report(
        czsl_core.evaluate(predictor, dataset, world="open"), tmp_path, title=AWKWARD
    )

    answers = {}
    for sample in dataset.split("test"):
        best = predictor.predict(sample.path, vocabulary=dataset.vocabulary).pairs[0]
        answers[sample.path] = sample.pair, (best.attribute, best.object)
    counts = Counter(answers.values())
    assert all(result.correct == counts[result.pair, result.pair] for result in report.pairs)
    assert report.confusions[0].count == max(n for (a, b), n in counts.items() if a != b)
    for confusion in report.confusions:
        assert {answers[path] for path in confusion.photos} == {(confusion.truth, confusion.answer)}
    assert set(report.pictures) == {"curve", "accuracy", "confusions", "tsne"}
    assert "<img src=x>" not in (tmp_path / "index.html").read_text()


def test_two_photos_give_a_report_without_a_curve_or_tsne(trained, tiny_dataset, tmp_path):
    samples = (*tiny_dataset.split("train"), *tiny_dataset.split("test")[-2:])
    result = czsl_core.evaluate(trained(), replace(tiny_dataset, samples=samples))

    report = write_report(result, tmp_path)

    assert set(report.pictures) - {"confusions"} == {"accuracy"}


def test_curves_are_drawn_from_their_points_and_named_as_typed():
    figure = plots.seen_unseen_curves({AWKWARD: CURVE, "no curve": replace(CURVE, auc=None)})

    (line,) = figure.axes[0].lines
    assert line.get_xydata().tolist() == [[0, 90], [50, 70]]
    assert f"{AWKWARD}: AUC 40.0" in texts(figure)


def test_threads_each_get_their_own_picture():
    def draw(name):
        return plots.to_image(plots.seen_unseen_curves({name: CURVE})).tobytes()

    with ThreadPoolExecutor(4) as pool:
        first, second, *again = pool.map(draw, [AWKWARD, "other"] * 2)
    assert first != second
    assert again == [first, second]


def test_training_curves_mark_the_kept_epoch_and_survive_having_nothing():
    history = [
        EpochResult(n + 1, 2 - n, auc, None, auc, n < 2, 1)
        for n, auc in enumerate([0.5, 0.75, 0.25])
    ]
    closed, kept = plots.training_curves(history, [(0.5, 3)], 5).axes[1].lines

    assert closed.get_xydata().tolist() == [[1, 50], [2, 75], [3, 25]]
    assert kept.get_xdata()[0] == 2
    assert "Nothing yet." in texts(plots.training_curves([]))


def test_each_threshold_is_drawn_with_the_other_held_where_it_is():
    trials = [
        Trial(low, high, 10 - i - j, (5 - i - 2 * j) / 8)
        for i, low in enumerate([None, 0.1, 0.2])
        for j, high in enumerate([None, 0.9, 0.8])
    ]
    low, high = plots.threshold_curve(FilterRecord(trials[4], tuple(trials)), 0.19, 0.88).axes

    assert low.lines[0].get_xydata().tolist() == [[0.1, 25], [0.2, 12.5]]
    assert high.lines[0].get_xydata().tolist() == [[0.8, -12.5], [0.9, 12.5]]
    assert len(plots.threshold_curve(FilterRecord(trials[0], (trials[0],))).axes) == 1


def test_the_pair_grids_legend_fits_inside_the_narrowest_figure(tiny_dataset):
    figure = plots.pair_grid_counts(inspect_dataset(tiny_dataset))
    figure.draw_without_rendering()
    legend = figure.legends[0].get_window_extent()
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.width


def test_the_pair_grid_puts_each_count_in_its_own_cell(tiny_dataset):
    axes = plots.pair_grid_counts(inspect_dataset(tiny_dataset)).axes[0]
    rows, columns = ([t.get_text() for t in a.get_ticklabels()] for a in (axes.yaxis, axes.xaxis))
    cells = {(rows[y], columns[x]): t.get_text() for t in axes.texts for x, y in [t.get_position()]}

    photos = Counter(sample.pair for sample in tiny_dataset.samples)
    assert cells == {pair: str(count) for pair, count in photos.items()}
    colours = np.asarray(axes.images[0].get_array())
    assert colours[rows.index("red"), columns.index("ladder")] == pytest.approx(
        [0.9, 0.62, 0], abs=0.01
    )
