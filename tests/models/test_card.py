from dataclasses import replace

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from czsl_core.models.card import render_card
from czsl_core.models.record import read_record


def test_the_card_has_the_hubs_metadata_and_the_validation_figures(trained):
    record = read_record(trained("cams"))
    figures = {"seen": 0.5, "unseen": 0.255, "hm": None, "auc": 1.0}

    card = ModelCard(render_card(replace(record, validation={"closed": figures})))

    assert (card.data.library_name, card.data.tags[-1]) == ("czsl", "cams")
    assert "Trained on 60 photos of 12 pairs." in card.text
    (row,) = (line for line in card.text.splitlines() if "closed world" in line)
    assert row.replace(" ", "") == "|closedworld|50.0|25.5|n/a|100.0|"


def test_users_words_stay_text(trained):
    words = "<b>bold</b>", "[link](page)", "*star*", "{{ 6 * 7 }}", "a\n---\nlicense: mit\n---\n"
    record = read_record(trained("cams"))

    card = ModelCard(render_card(replace(record, attributes=words, dataset=" ".join(words))))

    assert card.data.license is None
    lines = [
        t.children for t in MarkdownIt().parse(card.text) if "bold" in t.content and t.children
    ]
    assert len(lines) == 2
    for parts in lines:
        assert {part.type for part in parts} == {"text"}
        assert all(" ".join(word.split()) in parts[0].content for word in words)
