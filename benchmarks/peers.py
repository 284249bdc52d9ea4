"""czsl beside the libraries that its backbones come from. Each runs in a process of its own.

Every library is imported inside the function that uses it, so that it is timed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.commands import run_python

SIGLIP = "google/siglip-base-patch16-224"
ATTRIBUTES, OBJECTS = ("whole", "sliced", "red", "black"), ("tomato", "orange", "shoes", "socks")
PROMPTS = [f"a photo of {a} {o}" for a, o in product(ATTRIBUTES, OBJECTS)]
_BATCH, _SECONDS, _PHOTOS = 8, 8, 1_000

Classifier = Callable[[list[str]], Iterable[object]]
"""Gives an answer for each photo's path."""


def _transformers(dtype: str) -> Classifier:
    """Its fastest ordinary use: batches of photos, with the text embedded once."""
    import torch
    from PIL import Image
    from transformers import AutoProcessor, SiglipModel

    torch.set_grad_enabled(False)
    model = SiglipModel.from_pretrained(SIGLIP, dtype=dtype)
    processor = AutoProcessor.from_pretrained(SIGLIP)
    ids = processor(text=PROMPTS, padding="max_length", return_tensors="pt").input_ids
    text = torch.nn.functional.normalize(model.text_model(ids).pooler_output)

    def classify(paths: list[str]) -> Iterable[object]:
        for start in range(0, len(paths), _BATCH):
            photos = [Image.open(path).convert("RGB") for path in paths[start : start + _BATCH]]
            pixels = processor(images=photos, return_tensors="pt").pixel_values.to(model.dtype)
            yield from (model.vision_model(pixels).pooler_output @ text.T).argmax(1)

    return classify


def _open_clip(dtype: str) -> Classifier:
    import open_clip
    import torch
    from PIL import Image

    torch.set_grad_enabled(False)
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", "openai")
    model = model.eval().to(getattr(torch, dtype))
    text = model.encode_text(open_clip.tokenize(PROMPTS), normalize=True)

    def classify(paths: list[str]) -> Iterable[object]:
        for start in range(0, len(paths), _BATCH):
            pixels = torch.stack([transform(Image.open(p)) for p in paths[start : start + _BATCH]])
            yield from (model.encode_image(pixels.to(text.dtype)) @ text.T).argmax(1)

    return classify


def _czsl(model: str, *, fast: bool | None = None) -> Classifier:
    import czsl_core

    words = {"attributes": ATTRIBUTES, "objects": OBJECTS} if model == "zero-shot" else {}
    return partial(czsl_core.load(model, fast=fast).predict_many, **words)


PEERS: dict[str, Callable[[], Classifier]] = {
    "transformers in float32": partial(_transformers, "float32"),
    "transformers in bfloat16": partial(_transformers, "bfloat16"),
    "czsl zero-shot": partial(_czsl, "zero-shot"),
    "czsl CAMS": partial(_czsl, "cams"),
    "czsl CAMS with `--no-fast`": partial(_czsl, "cams", fast=False),
    "open_clip ViT-B/16 in bfloat16": partial(_open_clip, "bfloat16"),
}


def table(photos: Sequence[Path], scratch: Path) -> Iterator[str]:
    from czsl_core.runtime.device import cpu_has

    yield "| | photos a second | first prediction, s | peak memory, GB |"
    yield "|---|--:|--:|--:|"
    # Emulated bfloat16 is hundreds of times slower than float32.
    names = [name for name in PEERS if "bfloat16" not in name or cpu_has("avx512_bf16")]
    for number, name in enumerate(names):
        started, cache = time.time(), scratch / f"peer-{number}"
        run = run_python("-m", "benchmarks.peers", name, *photos[:_PHOTOS], cache=cache)
        answered, rate = json.loads(run.output.splitlines()[-1])
        yield f"| {name} | {rate:.1f} | {answered - started:.1f} | {run.peak_gb:.2f} |"


def _measure(name: str, first: str, *others: str) -> tuple[float, float]:
    """The time of the first prediction, and the photos a second after it, reading included.

    No photo is shown twice, so no cache helps.
    """
    classify = PEERS[name]()
    list(classify([first]))
    answered = time.time()
    for count, _ in enumerate(classify(list(others)), 1):
        if count % _BATCH == 0 and time.time() - answered > _SECONDS:
            break
    return answered, count / (time.time() - answered)


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
