"""Write the broad vocabulary's embeddings and word terms. Run it after changing broad.json.

On a GPU the terms are fitted to every pair, and on a CPU to a sample, which takes half an hour.
"""

import safetensors.torch
from torch import Tensor

from czsl_core.backbones import load_backbone, text_store
from czsl_core.data.broad_words import broad_vocabulary
from czsl_core.methods.prompts import Prompts
from czsl_core.methods.prompts.terms import fit_terms, shipped_terms_file
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.vocabulary import Pair


def main() -> None:
    backbone, broad = load_backbone(DEFAULT_BACKBONE), broad_vocabulary()
    prompts = ZeroShot.of(backbone).prompts
    attributes = [(word,) for word in broad.attributes]
    words = prompts.stored("object", [(word,) for word in broad.objects])
    words |= prompts.stored("attribute", attributes)
    # CAMS's attribute prompt has no "object" after the word.
    words |= Prompts(backbone, prompts.settings).stored("attribute", attributes)
    text_store.shipped_file().write_bytes(text_store.pack(words))

    def embed(pairs: list[Pair]) -> Tensor:
        return prompts.table("pair", pairs)

    terms = fit_terms(broad, embed, len(broad) if backbone.device.type == "cuda" else 24)
    halves = {name: tensor.half().cpu() for name, tensor in terms.tensors().items()}
    safetensors.torch.save_file(halves, shipped_terms_file(backbone))


if __name__ == "__main__":
    main()
