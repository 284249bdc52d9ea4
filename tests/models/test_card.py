from dataclasses import replace

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from czsl_core.models.answers import FirstAnswers, Tally
from czsl_core.models.card import render_card, training_command
from czsl_core.models.record import read_record


def test_the_card_has_the_hubs_metadata_and_the_validation_figures(trained):
    record = read_record(trained("cams"))
    figures = {"seen": 0.5, "unseen": 0.255, "hm": None, "auc": 1.0}

    card = ModelCard(render_card(replace(record, validation={"closed": figures})))

    assert (card.data.library_name, card.data.tags[-1]) == ("czsl", "cams")
    assert "Trained on 60 photos of 12 pairs." in card.text
    (row,) = (line for line in card.text.splitlines() if "closed world" in line)
    assert row.replace(" ", "") == "|closedworld|50.0|25.5|n/a|100.0|"


def test_the_card_says_what_answers_and_how_it_was_chosen(trained):
    tallies = Tally(100, 91, 59, None, 0), Tally(60, 55, 30, None, 0), Tally(40, 36, 29, None, 0)
    record = replace(
        read_record(trained("cams")),
        first_answers=FirstAnswers(*tallies),
        auto={"few-shot": 0.8, "cams": 0.9},
    )

    card = render_card(record)

    assert "Seen pairs: right on 55 of 60 held-out photos; zero-shot is right on 30." in card
    assert "Unseen pairs: right on 36 of 40 held-out photos; zero-shot is right on 29." in card
    assert (
        "auto chose cams, which scored 90.0% on held-out photos, over few-shot with 80.0%" in card
    )


def test_the_command_names_each_source_or_the_model_that_was_added_to(trained):
    record = replace(read_record(trained("cams")), dataset="a.csv + new photos")

    assert training_command(record).startswith("czsl train --data a.csv 'new photos' --out DIR --")
    added = training_command(replace(record, started_from="shop"))
    assert added == "czsl train --from shop --data 'new photos' --out DIR"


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
