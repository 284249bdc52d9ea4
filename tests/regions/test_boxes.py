import io

import numpy as np
import pytest
from PIL import Image

from czsl_core.errors import UserError
from czsl_core.photo import Photo
from tests.regions.shelf import ON_THE_SHELF


@pytest.mark.parametrize("name", ON_THE_SHELF)
def test_a_box_gets_the_answer_of_the_photo_that_was_pasted_there(model, shelf, tiny_data, name):
    alone = model.predict(tiny_data.with_name(f"{name.replace(' ', '-')}-6.png"))
    for source in (shelf, model.encode(shelf), Image.open(shelf)):
        answer = model.predict(source, box=ON_THE_SHELF[name])
        assert (answer.pairs[0].name, answer.box) == (name, ON_THE_SHELF[name])
        assert answer.pairs == alone.pairs
    assert answer.to_dict()["box"] == list(ON_THE_SHELF[name])
    assert not {"box", "regions"} & alone.to_dict().keys()


def test_a_box_is_cut_from_the_upright_full_size_picture_even_after_its_file_is_closed():
    pixels = np.zeros((1200, 1600, 3), np.uint8)
    pixels[:400, :800] = 255  # Turned a quarter clockwise, this is the top right.
    exif = Image.Exif()
    exif[0x0112] = 6
    with io.BytesIO() as file:
        Image.fromarray(pixels).save(file, "jpeg", exif=exif)
        photo = Photo(file, min_side=100)
    assert photo.image.size == (150, 200)
    part = photo.cut((810, 0, 1200, 790))
    assert part.image.size == (390, 790) and np.asarray(part.image).min() > 250
    assert np.asarray(part.cut((0, 0, 790, 1600)).image).max() < 5


@pytest.mark.parametrize(
    ("box", "message"),
    [((5, 5, 5, 9), "is empty"), ((1, 2, 3), "four numbers"), ((200, 0, 300, 9), "120 x 80")],
)
def test_a_box_that_holds_nothing_is_refused(model, shelf, box, message):
    with pytest.raises(UserError, match=message):
        model.predict(shelf, box=box)
