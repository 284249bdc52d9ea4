"""Words to text embeddings. There is one class for each way of learning the words."""

from collections.abc import Collection

from czsl_core.backbones.base import Backbone
from czsl_core.methods.prompts.composed import ComposedPrompts
from czsl_core.methods.prompts.frozen import Kind, Prompts, Words
from czsl_core.methods.prompts.learned import LearnedPrompts
from czsl_core.methods.prompts.offsets import OffsetPrompts
from czsl_core.methods.prompts.soft import SoftPrompts
from czsl_core.methods.settings import Settings
from czsl_core.vocabulary import Vocabulary

__all__ = ["ComposedPrompts", "Kind", "LearnedPrompts", "Prompts", "Words", "make_prompts"]


def make_prompts(
    backbone: Backbone,
    vocabulary: Vocabulary,
    settings: Settings,
    *,
    learned: Collection[Kind],
    soft_prefixes: Collection[Kind] = (),
    share_words: bool = False,
    attribute_suffix: Words = (),
) -> LearnedPrompts:
    """The prompts that `settings.words` asks for.

    Args:
        learned: the kinds of prompt whose words train.
        soft_prefixes: with soft prompts, the kinds whose "a photo of" trains too.
        share_words: with soft prompts, a word has one embedding in every kind of prompt.
        attribute_suffix: what follows the attribute in its own prompt.
    """
    common = backbone, vocabulary, settings, learned, attribute_suffix
    if settings.words == "soft":
        return SoftPrompts(*common, prefixes=soft_prefixes, share_words=share_words)
    return (ComposedPrompts if settings.words == "composed" else OffsetPrompts)(*common)
