"""What can be wrong with a dataset that was still read."""

from dataclasses import dataclass
from typing import Literal

ProblemKind = Literal[
    "unreadable",
    "left-out",
    "leak",
    "conflict",
    "duplicate",
    "untrained-word",
    "one-word",
    "numbers",
    "similar-words",
    "mixed-fields",
    "rare-pair",
]


@dataclass(frozen=True)
class Problem:
    """`message` names the rows or files. Only an unreadable photo stops training."""

    kind: ProblemKind
    message: str
