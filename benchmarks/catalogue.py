"""How few-shot grows with the number of trained pairs: `python -m benchmarks.catalogue`.

The towers are tiny and random, and their embeddings have SigLIP's width.
"""

import logging
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import tyro

from benchmarks.memory import GB, Job, made_up_pairs, write_dataset

_WIDTH, _PHOTOS_A_PAIR = 768, 2


def main(pairs: tuple[int, ...] = (5_000, 20_000)) -> None:
    """Print a Markdown table of CPU seconds. Each part runs in a process of its own."""
    print("| trained pairs | fit | peak GB | all of `train` | peak GB | load | first answer |")
    print("|--:" * 7 + "|")
    for count in pairs:
        job = Job(count // 100, 301, count, (_PHOTOS_A_PAIR * count, 0, 0))
        with tempfile.TemporaryDirectory() as folder:
            data, cells = write_dataset(Path(folder), job, made_up_pairs(job)), [f"{count:,}"]
            for part, argument in ((_fit, job), (_train, data), (_load, data)):
                with ProcessPoolExecutor(1, get_context("spawn"), _prepare, [folder]) as pool:
                    cells += pool.submit(part, argument).result()
            print("|", " | ".join(cells), "|", flush=True)


def _prepare(folder: str) -> None:
    import czsl_core.predictor  # noqa: F401  Importing torch is no part of any figure.
    from czsl_core.backbones import load_backbone, tiny

    os.environ |= {"CZSL_CACHE": f"{folder}/cache", "CZSL_DEVICE": "cpu"}
    logging.disable(logging.WARNING)
    tiny.CLIP_EMBEDDING_WIDTH = _WIDTH
    load_backbone("tiny-clip")


def _since(started: float) -> list[str]:
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [f"{time.process_time() - started:.1f}", f"{peak / GB:.2f}"]


def _fit(job: Job) -> list[str]:
    """From embeddings to a classifier that can answer."""
    import torch

    from czsl_core.backbones import load_backbone
    from czsl_core.methods.base import unit
    from czsl_core.methods.few_shot import FewShot
    from czsl_core.methods.presets import make_settings
    from czsl_core.vocabulary import Vocabulary

    seen = made_up_pairs(job)[0]
    words = Vocabulary.of(*zip(*seen, strict=True), seen)
    method = FewShot(load_backbone("tiny-clip"), words, make_settings("few-shot", words="summed"))
    embeddings, started = unit(torch.randn(job.photos[0], _WIDTH)), time.process_time()
    method.fit(embeddings, [[pair] for pair in seen] * _PHOTOS_A_PAIR)
    assert method.classifier
    return _since(started)


def _train(data: Path) -> list[str]:
    import czsl_core

    started = time.process_time()
    czsl_core.train(data, data.parent / "model", backbone="tiny-clip", method="few-shot")
    return _since(started)


def _load(data: Path) -> list[str]:
    import czsl_core

    started = time.process_time()
    model = czsl_core.load(data.parent / "model")
    loaded = time.process_time()
    model.predict(data.parent / "train-0.png", vocabulary="model")
    return [f"{loaded - started:.2f}", f"{time.process_time() - loaded:.2f}"]


if __name__ == "__main__":
    tyro.cli(main)
