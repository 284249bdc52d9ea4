"""Memory and growth on Linux, with a small random backbone: `python -m benchmarks.memory`.

This process imports no torch, because a child's peak starts from its parent's.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import tyro
from PIL import Image

from czsl_core.data.readers.benchmarks import parse_pair_list
from czsl_core.metrics import evaluate_scores
from czsl_core.vocabulary import Pair

GB = 10**9
_COMMAND_CAP, _SCORES_CAP = 4 * GB, 1 * GB
# The towers are tiny, but the embeddings, which are what grows, have ViT-L/14's width.
_CZSL = (
    "from czsl_core.backbones import tiny; tiny.CLIP_EMBEDDING_WIDTH = 768; "
    "from czsl_core.cli import main; exit(main())"
)


@dataclass(frozen=True)
class Job:
    attributes: int
    objects: int
    seen: int
    photos: tuple[int, int, int]
    """For training, validation and test."""


_C_GQA = Job(413, 674, 5_592, (5_592, 2_292, 5_098))
_BASE = Job(130, 214, 700, (2_000, 500, 500))
_GROWTH = {
    "almost nothing, for the libraries' own": Job(14, 15, 10, (20, 20, 20)),
    "3,000 photos, 27,820 pairs": _BASE,
    "10 x the photos": replace(_BASE, photos=(20_000, 5_000, 5_000)),
    "10 x the pairs": replace(_BASE, attributes=413, objects=674),
}


def main(pair_lists: Path | None = None) -> None:
    """Print a Markdown table. A job that needs more than its cap fails.

    Args:
        pair_lists: the folder of C-GQA's train_pairs.txt, val_pairs.txt and test_pairs.txt.
            Without it, made-up words of the same number stand in.
    """
    print("| work | CPU seconds | peak resident GB | cap, GB |\n|---|---|---|---|")
    for name, job in (_GROWTH | {"C-GQA's vocabulary": _C_GQA}).items():
        pairs = _listed_pairs(pair_lists) if pair_lists and job is _C_GQA else made_up_pairs(job)
        with tempfile.TemporaryDirectory() as folder:
            for row in _train_and_evaluate(write_dataset(Path(folder), job, pairs)):
                print(f"| {name}: {row} |", flush=True)
    print(f"| {_stream_scores(_C_GQA)} |")


def _train_and_evaluate(data: Path) -> Iterator[str]:
    model = data.parent / "model"
    commands = {
        "one epoch of CAMS": [
            "train",
            "--out",
            model,
            "--method",
            "cams",
            "--backbone",
            "tiny-clip",
            "--epochs",
            1,
        ],
        "open-world evaluation": ["evaluate", "--model", model, "--world", "open"],
    }
    for name, arguments in commands.items():
        usage = _run_capped([*arguments, "--data", data], cache=data.parent / "cache")
        seconds, peak = usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss
        yield f"{name} | {seconds:.0f} | {peak / GB:.2f} | {_COMMAND_CAP // GB}"


def _run_capped(arguments: list[object], cache: Path) -> resource.struct_rusage:
    """RLIMIT_DATA caps all that a process allocates, and leaves out the libraries that it maps."""
    process = subprocess.Popen(
        [sys.executable, "-c", _CZSL, *map(str, arguments)],
        env=os.environ | {"CZSL_CACHE": str(cache), "CZSL_DEVICE": "cpu"},
        stdout=subprocess.DEVNULL,
    )
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (_COMMAND_CAP, _COMMAND_CAP))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return usage


def _stream_scores(job: Job) -> str:
    photos, columns, random = job.photos[2], job.attributes * job.objects, np.random.default_rng(0)
    labels = random.integers(2 * job.seen, size=photos)
    pairs = np.stack(np.divmod(np.arange(columns), job.objects), axis=1)

    def blocks() -> Iterator[np.ndarray]:
        for start in range(0, photos, 64):
            truth = labels[start : start + 64]
            block = random.random((len(truth), columns), dtype=np.float32)
            block[np.arange(len(truth)), truth] += 0.5
            yield block

    process = psutil.Process()
    before, started = process.memory_info(), sum(process.cpu_times()[:2])
    resource.setrlimit(resource.RLIMIT_DATA, (before.data + _SCORES_CAP,) * 2)
    evaluate_scores(blocks(), labels, pairs, np.arange(columns) < job.seen)
    seconds = sum(process.cpu_times()[:2]) - started
    extra = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before.rss
    return (
        f"`evaluate_scores` on {photos:,} x {columns:,} scores, drawn 64 rows at a time "
        f"| {seconds:.0f} | {extra / GB:.2f} extra | {_SCORES_CAP // GB} extra"
    )


def _listed_pairs(folder: Path) -> list[list[Pair]]:
    files = [folder / f"{split}_pairs.txt" for split in ("train", "val", "test")]
    return [parse_pair_list(file.read_text(), file.name) for file in files]


def made_up_pairs(job: Job) -> list[list[Pair]]:
    """Each split's pairs. Steps along the grid's diagonal reach every word and repeat no pair."""
    pairs = [
        (f"state{(step + step // job.objects) % job.attributes}", f"thing{step % job.objects}")
        for step in range(job.seen + 200)
    ]
    seen, unseen = pairs[: job.seen], pairs[job.seen :]
    return [seen, seen[:100] + unseen[:100], seen[:100] + unseen[100:]]


def write_dataset(folder: Path, job: Job, pairs: list[list[Pair]]) -> Path:
    random, rows = np.random.default_rng(0), ["image,attribute,object,split"]
    for split, count, own in zip(("train", "val", "test"), job.photos, pairs, strict=True):
        for number in range(count):
            name, noise = f"{split}-{number}.png", random.integers(256, size=(8, 8, 3), dtype="u1")
            Image.fromarray(noise).save(folder / name)
            rows.append(",".join([name, *own[number % len(own)], split]))
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


if __name__ == "__main__":
    tyro.cli(main)
