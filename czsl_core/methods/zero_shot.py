"""The frozen backbone, asked about "a photo of {attribute} {object}"."""

from collections.abc import Sequence

from torch import Tensor

from czsl_core.backbones import text_store
from czsl_core.backbones.base import Backbone
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import Method
from czsl_core.methods.prompts import Kind, Prompts
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary


class ZeroShot(Method):
    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__(backbone, vocabulary, settings)
        self.prompts = Prompts(backbone, settings, attribute_suffix=("object",))

    @classmethod
    def of(cls, backbone: Backbone) -> "ZeroShot":
        """It has no words of its own, and its wording does not follow any preset."""
        settings = Settings(method=ZERO_SHOT, words="offsets", templates=("a photo of",))
        return cls(backbone, Vocabulary((), ()), settings).to(backbone.device).eval()

    def terms(self, kind: Kind, words: Sequence[str]) -> Tensor:
        """Each word's part (N, D) in the embedding of a pair, to rank pairs without embedding them.

        A word's own prompt is a rough stand-in: "julienned object" suits a cat's whiskers far
        better than "julienned cat" does. So the broad words come with the mean of their pairs.
        """
        shipped = text_store.shipped_table(self.term_keys(kind, words))
        if shipped is None:
            return self.prompts.table(kind, [(word,) for word in words])
        return shipped.to(self.backbone.device).float()

    def term_keys(self, kind: Kind, words: Sequence[str]) -> list[str]:
        return [f"{self.backbone.fingerprint}:{kind} term:{word}" for word in words]
