"""Write the broad vocabulary's word embeddings. Run it after changing broad.json."""

from czsl_core.backbones import load_backbone, text_store
from czsl_core.data.word_lists import broad_vocabulary
from czsl_core.methods.prompts import Kind
from czsl_core.methods.zero_shot import ZeroShot
from czsl_core.settings import DEFAULT_BACKBONE


def main() -> None:
    prompts, broad = ZeroShot.of(load_backbone(DEFAULT_BACKBONE)).prompts, broad_vocabulary()
    words: dict[Kind, tuple[str, ...]] = {"attribute": broad.attributes, "object": broad.objects}
    embeddings: text_store.Embeddings = {}
    for kind, listed in words.items():
        embeddings |= prompts.stored(kind, [(word,) for word in listed])
    text_store.shipped_file().write_bytes(text_store.pack(embeddings))


if __name__ == "__main__":
    main()
