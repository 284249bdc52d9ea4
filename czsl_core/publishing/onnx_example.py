"""python example.py PHOTO. It needs: pip install onnxruntime numpy pillow"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read_rgb(path: str) -> Image.Image:
    """The photo upright, in 8 bits, with any transparency laid on white."""
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode.startswith(("I", "F")):  # Pillow would clip 16-bit and float levels.
        levels = np.nan_to_num(np.asarray(photo, dtype=np.float32)).clip(0)
        peak = float(levels.max())
        white = next((level for level in (1, 255, 65_535) if peak <= level), peak)
        if "transparency" in photo.info:
            levels[levels == photo.info["transparency"]] = white
        photo = Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))
    background = Image.new("RGBA", photo.size, "white")
    return Image.alpha_composite(background, photo.convert("RGBA")).convert("RGB")


def shown(score: float, sure: bool) -> str:
    return f"{score:.0%}" if sure else f"{score:.0%} (not confident)"


def main(path: str) -> None:
    here = Path(__file__).parent
    labels = json.loads((here / "labels.json").read_bytes())
    size = labels["size"], labels["size"]
    resampling = Image.Resampling[labels["interpolation"].upper()]
    if labels["resize"] == "crop":
        square = ImageOps.fit(read_rgb(path), size, resampling)
    else:
        square = read_rgb(path).resize(size, resampling)
    model = onnxruntime.InferenceSession(here / "model.onnx", providers=["CPUExecutionProvider"])
    outputs = model.run(None, {"image": np.asarray(square)[None]})
    scores, sure, *fields = (values[0] for values in outputs)
    print(*labels["pairs"][scores.argmax()], shown(scores.max(), sure))
    for field, value, score, sure in zip(labels["fields"], *fields, strict=True):
        print(f"{field['name']}: {field['values'][value]}", shown(score, sure))


if __name__ == "__main__":
    main(sys.argv[1])
