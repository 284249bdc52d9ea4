"""The papers' own figures, to stand beside measured ones. None is ours."""

import re

from czsl_core.data.dataset import Dataset
from czsl_core.experiments.plan import Plan, Row
from czsl_core.methods import ZERO_SHOT

# MIT-States, UT-Zappos and C-GQA are known by their listed training pairs (CDS-CZSL's Table 1).
_TRAINING_PAIRS = (1_262, 83, 5_592)

# On CLIP ViT-L/14. Seen, unseen, HM and AUC in percent: for MIT-States | UT-Zappos | C-GQA.
# The released code of CAMS and of CSP, from which the zero-shot figures come too, always filters
# the open world by the words' similarity, though their tables do not say so.
_SOURCES: dict[tuple[str, str, str], dict[str, str]] = {
    ("CAMS, Table 1", "closed", "none"): {
        "cams": "53.0 54.3 41.0 24.2 | 71.6 76.6 58.5 47.4 | 46.7 42.1 36.4 17.4",
    },
    ("CAMS, Table 2", "open", "similarity"): {
        "cams": "50.9 22.3 22.8 9.1 | 71.2 66.4 54.5 40.3 | 46.2 11.7 15.3 4.8",
    },
    ("CAMS, Table 3", "closed", "none"): {
        "g": "45.5 53.4 37.3 20.6 | 67.6 70.2 52.9 40.0 |",
        "a+o": "46.8 40.9 32.3 15.6 | 71.7 72.4 50.1 39.7 |",
        "g+a+o": "50.0 53.3 39.9 22.7 | 71.2 75.3 57.0 45.2 |",
        "c+a+o": "42.2 52.6 35.3 18.4 | 70.5 74.2 57.6 44.8 |",
    },
    ("CAMS, Table 4", "closed", "none"): {
        "no gate": "50.3 53.7 39.9 22.8 | 70.3 75.8 58.1 46.3 |",
    },
    ("CDS-CZSL, Table 2", "closed", "none"): {
        ZERO_SHOT: "30.2 46.0 26.1 11.0 | 15.8 49.1 15.6 5.0 | 7.5 25.0 8.6 1.4",
        "csp": "46.6 49.9 36.3 19.4 | 64.2 66.2 46.6 33.0 | 28.8 26.8 20.5 6.2",
        "cds": "50.3 52.9 39.2 22.4 | 63.9 74.8 52.7 39.5 | 38.3 34.2 28.1 11.1",
    },
    ("CDS-CZSL, Table 3", "open", "similarity"): {
        ZERO_SHOT: "30.1 14.3 12.8 3.0 | 15.7 20.6 11.2 2.2 | 7.5 4.6 4.0 0.27",
        "csp": "46.3 15.7 17.4 5.7 | 64.1 44.1 38.9 22.7 | 28.7 5.2 6.9 1.20",
    },
    ("CDS-CZSL, Table 3", "open", "specificity"): {
        "cds": "49.4 21.8 22.1 8.5 | 64.7 61.3 48.2 32.3 | 37.6 8.2 11.6 2.68",
    },
    ("CDS-CZSL, Table 4", "closed", "none"): {
        "SPM": "44.1 51.7 35.8 19.1 | 64.3 66.3 47.3 33.8 |",
        "3branch": "47.1 53.2 37.5 21.1 | 64.5 71.3 49.0 36.2 |",
        "DDS": "49.6 52.5 38.2 21.8 | 63.2 73.5 52.2 38.6 |",
    },
    ("CDS-CZSL, Table 4", "open", "none"): {
        "SPM": "45.8 16.7 18.3 6.1 | 63.2 52.0 44.1 27.1 |",
        "3branch": "45.0 21.1 20.6 7.4 | 61.9 60.0 45.2 29.9 |",
        "DDS": "50.1 21.2 21.7 8.3 | 66.8 56.0 45.4 29.5 |",
    },
    ("CDS-CZSL, Table 5", "open", "none"): {
        "cds": "| 64.7 60.3 47.9 32.0 |",
    },
    ("CDS-CZSL, Table 5", "open", "similarity"): {
        "cds": "| 64.7 60.4 48.0 32.1 | 38.2 8.0 10.9 2.61",
    },
}
# On CLIP ViT-B/32, only the closed world's AUC is published.
_B32_SOURCE = "CAMS, Table 5, on ViT-B/32"
_B32_AUCS = {ZERO_SHOT: (7.5, 2.4, 1.2), "csp": (12.4, 24.2, 5.7), "cams": (16.4, 40.5, 11.4)}
_B32_NAMES = r"ViT-B-32(-quickgelu)?(:openai)?"
_SAME_MODEL = {"baseline": "g", "g+c+a+o": "cams", "gate": "cams", "CDS": "cds"}


def published(plan: Plan, dataset: Dataset, row: Row) -> dict[str, str | float] | None:
    """The source and the figures as fractions, if a paper measured this row on this data."""
    pairs = len(dataset.listed_pairs.get("train", ()))
    if pairs not in _TRAINING_PAIRS or plan.split != "test":
        return None
    name, column = _SAME_MODEL.get(row.name, row.name), _TRAINING_PAIRS.index(pairs)
    if re.fullmatch(_B32_NAMES, plan.backbone) and row.world == "closed" and name in _B32_AUCS:
        return {"source": _B32_SOURCE, "auc": round(_B32_AUCS[name][column] / 100, 4)}
    for (source, world, filter), lines in _SOURCES.items():
        if (world, filter) != (row.world, row.filter) or name not in lines:
            continue
        if cells := lines[name].split("|")[column].split():
            fractions = (round(float(cell) / 100, 4) for cell in cells)
            figures = zip(("seen", "unseen", "hm", "auc"), fractions, strict=True)
            return {"source": source, **dict(figures)}
    return None
