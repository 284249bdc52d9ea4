"""A box as the page holds it. The browser sees only a preview, so its edges are fractions."""

import json
from dataclasses import asdict, dataclass

from czsl_core.data.boxes import Box
from czsl_core.errors import UserError
from czsl_core.photo import Photo


@dataclass(frozen=True)
class Mark:
    left: float
    top: float
    right: float
    bottom: float
    detected_as: str = ""

    @classmethod
    def of(cls, thing: Photo, size: tuple[int, int]) -> "Mark":
        assert thing.box and thing.detected_as
        (left, top, right, bottom), (width, height) = thing.box, size
        return cls(left / width, top / height, right / width, bottom / height, thing.detected_as)

    @classmethod
    def parse(cls, text: str) -> "Mark":
        try:
            mark = cls(**json.loads(text))
            is_across, is_down = 0 <= mark.left < mark.right <= 1, 0 <= mark.top < mark.bottom <= 1
            if is_across and is_down and isinstance(mark.detected_as, str):
                return mark
        except (TypeError, ValueError):
            pass
        raise UserError("That box is not on the photo: mark it again.")

    def text(self) -> str:
        return json.dumps(asdict(self))

    def in_pixels(self, size: tuple[int, int]) -> Box:
        """At least one pixel, however small the photo."""
        width, height = size
        left = min(round(self.left * width), width - 1)
        top = min(round(self.top * height), height - 1)
        right, bottom = round(self.right * width), round(self.bottom * height)
        return left, top, max(right, left + 1), max(bottom, top + 1)
