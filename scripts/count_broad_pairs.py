"""Write the pair counts behind the prior: `python scripts/count_broad_pairs.py COUNTS DATA...`.

COUNTS is a table of attribute, object and photos. Each DATA adds one for each training pair,
since how many photos a dataset has of a pair says nothing of how common it is.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

from czsl_core.data.broad_words import broad_vocabulary, broad_words
from czsl_core.data.loading import load_dataset
from czsl_core.runtime.paths import assets_dir
from czsl_core.vocabulary import Pair


def main(table: str, *sources: str) -> None:
    respell, counts = broad_words().respell, Counter[Pair]()
    for row in csv.DictReader(Path(table).read_text(encoding="utf-8").splitlines()):
        counts[respell((row["attribute"], row["object"]))] += int(row["photos"])
    for source in sources:
        counts.update(map(respell, load_dataset(source).pairs("train")))
    rows = [f"{a},{o},{n}" for (a, o), n in sorted(counts.items()) if (a, o) in broad_vocabulary()]
    text = "\n".join(["attribute,object,photos", *rows, ""])
    (assets_dir() / "vocabularies" / "broad.counts.csv").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
