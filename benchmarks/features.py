"""What each feature takes, in seconds. It uses only the manual's names, so any release runs it."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

_REPEATS, _FOLDER = 3, 48
_MODELS = ("cams", "baseline", "cds", "zero-shot")


def table(photos: Sequence[Path], scratch: Path, beside: Path | None) -> Iterator[str]:
    from benchmarks.commands import THIS_CHECKOUT, run_czsl, run_python

    runs = {"default": (THIS_CHECKOUT, ""), "`--no-fast`": (THIS_CHECKOUT, "--no-fast")}
    if beside:
        runs |= {"the other": (beside.resolve(), ""), "with `--fast`": (beside.resolve(), "--fast")}
    columns = []
    for number, (checkout, flag) in enumerate(runs.values()):
        where = {"cache": scratch / f"features-{number}", "checkout": checkout}
        first, *later = (run_czsl("predict", photos[0], *flag.split(), **where) for _ in range(3))
        timed = run_python(__file__, flag, *photos[:_FOLDER], **where).output.splitlines()[-1]
        start = {
            "`czsl predict PHOTO`, with empty caches": first.seconds,
            "the same, later": min(run.seconds for run in later),
            "its peak memory, in GB": min(run.peak_gb for run in later),
        }
        columns.append(start | json.loads(timed))
    yield f"| seconds | {' | '.join(runs)} |\n|---|{'--:|' * len(runs)}"
    for work in columns[0]:
        yield f"| {work} | {' | '.join(f'{column[work]:.3g}' for column in columns)} |"


def _seconds(work: Callable[[int], object], repeats: int = _REPEATS) -> float:
    """The median of some turns, after a first turn that loads whatever is needed."""
    work(0)
    seconds = []
    for turn in range(1, repeats + 1):
        started = time.perf_counter()
        work(turn)
        seconds.append(time.perf_counter() - started)
    return median(seconds)


def _measure(flag: str, *photos: str) -> dict[str, float]:
    import czsl_core
    from czsl_core.data.examples import example_photos

    runtime = {"--fast": {"fast": True}, "--no-fast": {"fast": False}}.get(flag, {})
    models = [czsl_core.load(name, **runtime) for name in _MODELS]
    model, room = models[0], next(path for path in example_photos() if path.stem == "room")
    encoded = model.encode(photos[0])

    def compare(turn: int) -> None:
        photo = model.encode(photos[turn])
        for each in models:
            each.predict(photo)

    def type_words(turn: int) -> None:
        count = 20 if turn else 1
        attributes, objects = ([f"{kind} {turn}{n}" for n in range(count)] for kind in "ab")
        model.predict(encoded, attributes=attributes, objects=objects)

    def folder() -> float:
        started = time.perf_counter()
        list(model.predict_many(photos[1:]))
        return (time.perf_counter() - started) / len(photos[1:])

    regions = len(model.detect(room))
    return {
        "one photo": _seconds(lambda turn: model.predict(photos[turn])),
        "four models on one photo": _seconds(compare),
        "another filter threshold": _seconds(lambda turn: model.predict(encoded, low=turn - 8)),
        "20 × 20 newly typed words": _seconds(type_words, 1),
        "detecting and naming the objects in a room": _seconds(lambda _: model.detect(room)),
        "the number of those objects": regions,
        "each photo of a folder": folder(),
        "each photo of the same folder again": folder(),
    }


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
