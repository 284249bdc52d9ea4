"""czsl beside the libraries that its backbones come from. Each runs in a process of its own.

Every library is imported inside the function that uses it, so that it is timed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

from benchmarks.commands import run_python

SIGLIP = "google/siglip-base-patch16-224"
ATTRIBUTES, OBJECTS = ("whole", "sliced", "red", "black"), ("tomato", "orange", "shoes", "socks")
PROMPTS = [f"a photo of {a} {o}" for a, o in product(ATTRIBUTES, OBJECTS)]
_BATCH, _SECONDS = 8, 5

Classifier = Callable[[list[str]], Iterable[object]]
"""Gives an answer for each photo's path."""


def _pipeline() -> Classifier:
    from transformers import pipeline

    classify = pipeline("zero-shot-image-classification", SIGLIP, device="cpu", dtype="float32")
    return lambda paths: classify(paths, candidate_labels=PROMPTS, hypothesis_template="{}")


def cached_transformers() -> Classifier:
    import torch
    from PIL import Image
    from transformers import AutoProcessor, SiglipModel

    torch.set_grad_enabled(False)
    model = SiglipModel.from_pretrained(SIGLIP, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(SIGLIP)
    ids = processor(text=PROMPTS, padding="max_length", return_tensors="pt").input_ids
    text = torch.nn.functional.normalize(model.text_model(ids).pooler_output)

    def classify(paths: list[str]) -> Iterable[object]:
        pixels = processor(
            images=[Image.open(p).convert("RGB") for p in paths], return_tensors="pt"
        )
        return (model.vision_model(**pixels).pooler_output @ text.T).argmax(1)

    return classify


def _open_clip() -> Classifier:
    import open_clip
    import torch
    from PIL import Image

    torch.set_grad_enabled(False)
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", "openai")
    text = model.eval().encode_text(open_clip.tokenize(PROMPTS), normalize=True)

    def classify(paths: list[str]) -> Iterable[object]:
        pixels = torch.stack([transform(Image.open(path)) for path in paths])
        return (model.encode_image(pixels) @ text.T).argmax(1)

    return classify


def _czsl(model: str, *, fast: bool = False) -> Classifier:
    import czsl_core

    words = {"attributes": ATTRIBUTES, "objects": OBJECTS} if model == "zero-shot" else {}
    return partial(czsl_core.load(model, fast=fast).predict_many, **words)


PEERS: dict[str, Callable[[], Classifier]] = {
    "transformers' zero-shot pipeline": _pipeline,
    "transformers, text embeddings cached": cached_transformers,
    "open_clip ViT-B/16, text embeddings cached": _open_clip,
    "czsl zero-shot": partial(_czsl, "zero-shot"),
    "czsl zero-shot, `--fast`": partial(_czsl, "zero-shot", fast=True),
    "czsl CAMS, its own words": partial(_czsl, "cams"),
    "czsl CAMS, its own words, `--fast`": partial(_czsl, "cams", fast=True),
}


def table(photos: Sequence[Path], scratch: Path) -> Iterator[str]:
    yield "| | photos a second | first answer, s | peak memory, GB |"
    yield "|---|--:|--:|--:|"
    for number, name in enumerate(PEERS):
        started = time.time()
        run = run_python(
            "-m", "benchmarks.peers", name, *photos[:64], cache=scratch / f"peer-{number}"
        )
        answered, rate = json.loads(run.output.splitlines()[-1])
        yield f"| {name} | {rate:.2f} | {answered - started:.1f} | {run.peak_gb:.2f} |"


def _measure(name: str, first: str, *others: str) -> tuple[float, float]:
    """The time of the first answer, and the photos a second after it, reading included."""
    classify = PEERS[name]()
    list(classify([first]))
    answered, count, remaining = time.time(), 0, cycle(others)
    # The pipeline takes one photo at a time, and embeds every prompt again for each.
    batch = 1 if PEERS[name] is _pipeline else _BATCH
    while (seconds := time.time() - answered) < _SECONDS:
        count += len(list(classify(list(islice(remaining, batch)))))
    return answered, count / seconds


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
