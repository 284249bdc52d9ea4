"""How a dataset looks before training: its counts, its split, grid, samples and problems."""

from markupsafe import Markup

from czsl_core.data.inspection import Inspection
from czsl_core.data.problems import Problem
from czsl_core.data.wording import counted
from czsl_core.evaluation import plots
from czsl_core.ui.components.markup import (
    card,
    chart,
    columns,
    image_uri,
    note,
    notice,
    stack,
    statistic,
    table,
    tag,
)
from czsl_core.ui.state.service import Service

_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}
_LEARNS_FROM_ALL = "Training first measures itself on held-out photos, and then learns from all."
_PROBLEMS_SHOWN, _NARROW_GRID = 50, 10


def describe_dataset(found: Inspection, service: Service, *, adding: bool = False) -> Markup:
    """Photos that are `adding` to a model may well share their attribute or their object."""
    problems = list(found.problems)
    if adding or len(found.grid) == 1:
        problems = [problem for problem in problems if problem.kind != "one-word"]
    if len(found.grid) == 1:
        return _one_product(found, problems, service)
    counts = {"photos": found.images, "attributes": found.attributes, "objects": found.objects}
    has_split = found.splits["train"].images < found.images
    arrange = columns if found.objects <= _NARROW_GRID else stack
    return stack(
        arrange(
            card(
                f"Loaded: {found.name}",
                tag(".statistics", *(statistic(f"{n:,}", label) for label, n in counts.items())),
                *(_split(found) if has_split else [note(_LEARNS_FROM_ALL)]),
                *(note(service.without_paths(remark)) for remark in found.remarks),
                None if problems else note(f"No problems found in {found.name}."),
            ),
            card(None, chart(plots.pair_grid_counts(found), "The photos of each pair")),
        ),
        *(notice(sentence, "warning") for sentence in found.unmeasurable if has_split),
        _problems(problems, service) if problems else None,
        _previews(found),
    )


def _one_product(found: Inspection, problems: list[Problem], service: Service) -> Markup:
    (pair,) = found.grid
    said = f"{counted(found.images, 'photo')} of “{' '.join(pair)}”, ready to add to a model."
    return stack(
        card(
            f"Loaded: {found.name}",
            tag("p.summary", said),
            *(note(service.without_paths(remark)) for remark in found.remarks),
        ),
        _problems(problems, service) if problems else None,
        _previews(found),
    )


def _previews(found: Inspection) -> Markup | None:
    tiles = [
        tag(
            "figure",
            tag("img", src=image_uri(preview.image), alt=f"{preview.name}: {preview.label}"),
            tag("figcaption", preview.label, tag("small", preview.name)),
        )
        for preview in found.previews
    ]
    return card("Some samples, as they were read", tag(".previews", *tiles)) if tiles else None


def _split(found: Inspection) -> list[Markup]:
    rows = (
        [_SPLITS[split], f"{n.images:,}", f"{n.seen_pairs:,}", f"{n.unseen_pairs:,}"]
        for split, n in found.splits.items()
    )
    return [
        table(["Split", "Photos", "Seen pairs", "Unseen pairs"], rows),
        note("Unseen pairs are kept out of training, to test whether the model composes."),
    ]


def _problems(problems: list[Problem], service: Service) -> Markup:
    shown = problems[:_PROBLEMS_SHOWN]
    lines = (
        tag("li", tag("b", p.kind.replace("-", " ")), " ", service.without_paths(p.message))
        for p in shown
    )
    more = len(problems) - len(shown)
    return card(
        counted(len(problems), "problem"),
        tag("ul.problems", *lines),
        note(
            "Only unreadable photos stop training.",
            f" {more:,} more are not listed." if more else None,
        ),
    )
