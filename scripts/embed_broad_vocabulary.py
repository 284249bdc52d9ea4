"""Write the broad vocabulary's word embeddings. Run it after changing broad.json."""

from czsl_core.backbones import load_backbone, text_store
from czsl_core.data.word_lists import broad_vocabulary
from czsl_core.methods.prompts import Kind
from czsl_core.methods.settings import DEFAULT_BACKBONE
from czsl_core.methods.zero_shot import ZeroShot

# A word's term is the mean of its pairs with these partners, each the centre of a k-means cluster
# of the broad words. On validation photos, more partners barely improved the shortlist.
_ATTRIBUTES = ("large", "worn")
_OBJECTS = (
    *("bathroom", "building", "burger", "cloud", "cup", "fabric", "jacket", "knife"),
    *("pear", "river", "rock", "shoes", "tiger", "truck", "vegetable", "wire"),
)


def main() -> None:
    frozen, broad = ZeroShot.of(load_backbone(DEFAULT_BACKBONE)), broad_vocabulary()
    pairs: dict[Kind, dict[str, list[tuple[str, str]]]] = {
        "attribute": {word: [(word, other) for other in _OBJECTS] for word in broad.attributes},
        "object": {word: [(other, word) for other in _ATTRIBUTES] for word in broad.objects},
    }
    embeddings: text_store.Embeddings = {}
    for kind, of_word in pairs.items():
        embeddings |= frozen.prompts.stored(kind, [(word,) for word in of_word])
        flat = [pair for own in of_word.values() for pair in own]
        terms = frozen.prompts.table("pair", flat).unflatten(0, (len(of_word), -1)).mean(1)
        keys = frozen.term_keys(kind, list(of_word))
        embeddings.update(zip(keys, terms.half().cpu().numpy(), strict=True))
    text_store.shipped_file().write_bytes(text_store.pack(embeddings))


if __name__ == "__main__":
    main()
