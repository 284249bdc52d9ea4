"""The frozen backbone, asked about "a photo of {attribute} {object}"."""

from czsl_core.backbones.base import Backbone
from czsl_core.methods import ZERO_SHOT
from czsl_core.methods.base import Method
from czsl_core.methods.prompts import Prompts
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary


class ZeroShot(Method):
    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__(backbone, vocabulary, settings)
        self.prompts = Prompts(backbone, settings, attribute_suffix=("object",))

    @classmethod
    def of(cls, backbone: Backbone) -> "ZeroShot":
        """Zero-shot has no vocabulary of its own, and its prompt does not depend on any preset."""
        settings = Settings(method=ZERO_SHOT, words="offsets", templates=("a photo of",))
        return cls(backbone, Vocabulary((), ()), settings).to(backbone.device).eval()
