"""CSP (Nayak, Yu and Bach, 2023): learned attribute and object words in a fixed prompt."""

from czsl_core.backbones.base import Backbone
from czsl_core.methods.base import Method
from czsl_core.methods.prompts import make_prompts
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary


class Csp(Method):
    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__(backbone, vocabulary, settings)
        self.prompts = make_prompts(backbone, vocabulary, settings, learned=["pair"])
