"""`czsl sample`: generate a small dataset to try training on."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

import tyro

from czsl_core.data.sample import make_sample

log = logging.getLogger(__name__)


@dataclass
class Options:
    """Generate a small dataset from the example cut-outs, and print the path of its manifest."""

    folder: tyro.conf.Positional[Path]
    """A new or empty folder."""
    seed: int = 0
    """The random seed for the pictures and the split."""


def run(argv: list[str]) -> int:
    options = tyro.cli(Options, args=argv, prog="czsl sample")
    manifest = make_sample(options.folder, options.seed)
    print(manifest)
    log.info("Train on it with: czsl train --data %s --out runs/sample", shlex.quote(str(manifest)))
    return 0
