"""Write the broad vocabulary's embeddings and word terms. Run it after changing broad.json.

The terms are fitted to about 11,000 pairs, which takes a CPU half an hour. Any datasets that are
named as arguments add every pair of their words.
"""

import sys
from itertools import product

import numpy as np
import safetensors.torch

from czsl_core.backbones import load_backbone, text_store
from czsl_core.data.broad_words import broad_vocabulary, pair_counts, suited_pairs
from czsl_core.data.loading import load_dataset
from czsl_core.methods.prompts import Prompts
from czsl_core.methods.prompts.terms import fit_terms, sample_pairs, shipped_terms_file
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.zero_shot import ZeroShot


def main(*datasets: str) -> None:
    backbone, broad = load_backbone(DEFAULT_BACKBONE, fast=False), broad_vocabulary()
    prompts = ZeroShot.of(backbone).prompts
    attributes = [(word,) for word in broad.attributes]
    words = prompts.stored("object", [(word,) for word in broad.objects])
    words |= prompts.stored("attribute", attributes)
    # CAMS's attribute prompt has no "object" after the word.
    words |= Prompts(backbone, prompts.settings).stored("attribute", attributes)
    text_store.shipped_file().write_bytes(text_store.pack(words))

    counted = np.flatnonzero(pair_counts())
    samples = [sample_pairs(broad, 5), sample_pairs(broad, 7, suited_pairs()), counted]
    for dataset in datasets:
        own = load_dataset(dataset).vocabulary
        samples.append(broad.ids(p for p in product(own.attributes, own.objects) if p in broad))
    ids = np.unique(np.concatenate(samples))
    terms = fit_terms(broad, ids, prompts.table("pair", broad.pairs(ids)))
    halves = {name: tensor.half().cpu() for name, tensor in terms.tensors().items()}
    safetensors.torch.save_file(halves, shipped_terms_file(backbone))


if __name__ == "__main__":
    main(*sys.argv[1:])
