"""For docs/collection.md: `python -m benchmarks.collection search|label|review|index`."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from sklearn.metrics import average_precision_score

from czsl_core.collection.index import Encoder, build_index, list_folder
from czsl_core.collection.labelling import Labeller
from czsl_core.collection.query import Query
from czsl_core.collection.review import review_labels
from czsl_core.collection.search import Searcher, read_query
from czsl_core.data.broad_words import broad_words
from czsl_core.data.duplicates import near_duplicates
from czsl_core.data.images import content_hash
from czsl_core.data.listing import Entry
from czsl_core.data.loading import read_listing
from czsl_core.models.lookup import load_model
from czsl_core.models.model import Model
from czsl_core.runtime import caches
from czsl_core.vocabulary import Pair, Vocabulary

FIRST = 5
PAGE, TARGET = 24, 0.95
SWAPPED, TOP = 0.05, 0.075


@dataclass
class Trial:
    """Measure search, labelling or review on a table with a split, or the index on made-up rows."""

    what: tyro.conf.Positional[tuple[Literal["search", "label", "review", "index"], ...]]
    data: Path | None = None
    split: Literal["val", "test", "all"] = "test"
    model: str = "cams"
    backbone: str | None = None
    fast: bool | None = None
    seeds: int = 5
    photos: int = 100_000
    """The size of the made-up index. Set CZSL_CACHE to a scratch folder for it."""

    @cached_property
    def loaded(self) -> Model:
        return load_model(self.model, backbone=self.backbone, fast=self.fast)

    @cached_property
    def every_entry(self) -> list[Entry]:
        return list(read_listing(self.data or "").entries)

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for entry in self.every_entry if self.split in (entry.split, "all")]

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(build_index(self.loaded, [*dict.fromkeys(e.path for e in self.entries)]))


def measure_search(trial: Trial) -> dict:
    """Each pair of the split is typed as a query, and its own photos are the right answers."""
    searcher, model, lists = trial.searcher, trial.loaded, broad_words()
    seen = {entry.pair for entry in trial.every_entry if entry.split == "train"}
    labelled = {(entry.path, entry.pair) for entry in trial.entries}
    garments = lists.objects["clothing"] + lists.objects["accessory"] + lists.objects["bag"]
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    pairs = sorted({entry.pair for entry in trial.entries})
    texts = model.frozen.prompts.table("pair", pairs)
    for pair, cosines in zip(pairs, searcher.index.cosines(texts).T, strict=True):
        right = np.array([(photo, pair) in labelled for photo in searcher.index.photos])
        rows, scores = searcher.rank(read_query(" ".join(pair), model.method.vocabulary))
        kind = found["seen" if pair in seen else "unseen"]
        kind["mAP"].append(average_precision_score(right[rows], scores))
        kind["cosine's mAP"].append(average_precision_score(right, cosines))
        if pair[0] in lists.attributes["colour"] and pair[1] in garments and right.sum() >= FIRST:
            kind = found["a colour and a garment"]
            kind["first five"].append(right[rows[:FIRST]].mean())
            kind["cosine's first five"].append(right[cosines.topk(FIRST).indices].mean())
    return {
        kind: {name: f"{np.mean(each):.3f} of {len(each)} pairs" for name, each in figures.items()}
        for kind, figures in found.items()
    }


def measure_labelling(trial: Trial) -> dict:
    """A user types the words, corrects a page until all of it is right, and accepts the rest."""
    truth = {entry.path: entry.pair for entry in trial.entries}
    words = Vocabulary.of(*map(sorted, map(set, zip(*truth.values(), strict=True))))
    labeller = Labeller(trial.searcher)

    def simulate(next_page: Callable[[dict], list[Path]]) -> tuple[int, int]:
        confirmed: dict[Path, list[Pair]] = {}
        corrections = 0
        while True:
            proposals = labeller.propose(words, confirmed)
            wrong = {photo for photo in proposals if proposals[photo].pair != truth[photo]}
            if 1 - len(wrong) / len(truth) >= TARGET:
                return corrections, len(confirmed)
            page = next_page(proposals)
            while mistakes := wrong.intersection(page):
                corrections += len(mistakes)
                confirmed |= {photo: [truth[photo]] for photo in mistakes}
                proposals = labeller.propose(words, confirmed)
                wrong = {photo for photo in proposals if proposals[photo].pair != truth[photo]}
            confirmed |= {photo: [truth[photo]] for photo in page}

    def at_random(seed: int) -> Callable[[dict], list[Path]]:
        random = np.random.default_rng(seed)
        return lambda proposals: list(random.permutation(list(proposals))[:PAGE])

    names = "corrections", "photos seen"
    useful = simulate(lambda proposals: labeller.most_useful(proposals, PAGE))
    shuffled = np.mean([simulate(at_random(seed)) for seed in range(trial.seeds)], 0)
    wrong = sum(p.pair != truth[photo] for photo, p in labeller.propose(words, {}).items())
    return {
        "photos": len(truth),
        "most useful first": dict(zip(names, useful, strict=True)),
        "random order": dict(zip(names, shuffled, strict=True)),
        "corrections with no learning": max(0, wrong - int((1 - TARGET) * len(truth))),
    }


def measure_review(trial: Trial) -> dict:
    """The share of swapped labels that are in the top of the list."""
    entries, copies = trial.entries, near_duplicates(trial.searcher.index.photos)
    pairs = sorted({entry.pair for entry in entries})
    attributes = sorted({attribute for attribute, _ in pairs})
    swaps: dict[str, Callable[[Pair], list[Pair]]] = {
        "another pair": lambda own: [pair for pair in pairs if pair != own],
        "any other attribute": lambda own: [(a, own[1]) for a in attributes if a != own[0]],
        "another attribute of that object": lambda own: [
            pair for pair in pairs if pair[1] == own[1] and pair != own
        ],
    }

    def recall(others: Callable[[Pair], list[Pair]], seed: int) -> float:
        random, noisy = np.random.default_rng(seed), list(entries)
        swappable = [at for at, entry in enumerate(entries) if others(entry.pair)]
        swapped = random.choice(swappable, round(SWAPPED * len(entries)), replace=False)
        for at in swapped:
            options, entry = others(entries[at].pair), entries[at]
            noisy[at] = Entry(entry.path, *options[random.integers(len(options))], None, "")
        suspects = review_labels(trial.searcher, noisy, copies).suspects
        top = {verdict.photo for verdict in suspects[: round(TOP * len(entries))]}
        return float(np.mean([entries[at].path in top for at in swapped]))

    found = {
        name: [recall(swap, seed) for seed in range(trial.seeds)] for name, swap in swaps.items()
    }
    return {
        "labels": len(entries),
        "suspects with no swap": len(review_labels(trial.searcher, entries, copies).suspects),
        **{
            name: {"mean": round(np.mean(r), 3), "worst": round(min(r), 3)}
            for name, r in found.items()
        },
    }


def measure_index(trial: Trial) -> dict:
    """Real files and a real cache, with random rows in place of encoded photos."""
    model, encoder = trial.loaded, Encoder(trial.loaded)
    own, random = model.method.vocabulary, torch.Generator().manual_seed(0)
    queries = [read_query(text, own) for text in ("rusty car", "wet", "dog", "a dog on a beach")]
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, trial.photos, 1_000):
            (inner := Path(folder, str(start))).mkdir()
            rows = torch.randn(
                min(1_000, trial.photos - start), sum(encoder.widths), generator=random
            )
            entries = {}
            for number, row in enumerate((rows / encoder.widths[0] ** 0.5).half(), start):
                (photo := inner / f"{number}.jpg").write_text(str(number))
                entries[encoder.key(content_hash(photo))] = row.numpy().tobytes()
            caches.put("index", entries)
        time.sleep(2)  # So that the files are old enough for their hashes to be remembered.
        photos = list_folder(folder)
        # Embed the queries' words first, so that the text tower's memory is not counted.
        warm = Searcher(build_index(model, photos[:1]))
        for query in queries:
            warm.rank(query)
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        before = _peak_megabytes()
        first, _ = _timed(build_index, model, photos)
        del _
        again, searcher = _timed(lambda: Searcher(build_index(model, list_folder(folder))))
        asked: list[tuple[Query | None, torch.Tensor | None]] = [(query, None) for query in queries]
        asked.append((None, searcher.index.embeddings[0]))
        slowest = max(_timed(searcher.rank, *question)[0] for question in asked)
    return {
        "photos": len(searcher.index),
        "threads": torch.get_num_threads(),
        "first opening (seconds, CPU seconds)": first,
        "later opening": again,
        "slowest query": slowest,
        "peak MB more": round(_peak_megabytes() - before),
    }


def _timed(work: Callable, *arguments: object) -> tuple:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments)
    return (round(time.perf_counter() - wall, 2), round(time.process_time() - cpu, 2)), result


def _peak_megabytes() -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1_000


def main() -> None:
    measures = {
        "search": measure_search,
        "label": measure_labelling,
        "review": measure_review,
        "index": measure_index,
    }
    trial = tyro.cli(Trial)
    for what in trial.what:
        print(json.dumps({what: measures[what](trial)}, default=float), flush=True)


if __name__ == "__main__":
    main()
