"""What the Open world tab's sliders mean for one question: their range, and the pairs they keep."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from czsl_core.models.record import FilterKind, FilterRecord
from czsl_core.predictor import Predictor
from czsl_core.ranking import Ranking
from czsl_core.scoring.filters import Filter, available_filters

_SLIDER_STEPS, _MOST_PLACES = 100, 12


@dataclass(frozen=True)
class FilterSliders:
    """`usual` is Predict's ranking. `chosen` has any `kind`, `low` and `high` that were set."""

    predictor: Predictor
    usual: Ranking
    chosen: dict[str, Any]

    @cached_property
    def kinds(self) -> tuple[FilterKind, ...]:
        """Plausibility judges any words. The others need training pairs, or an adapted model."""
        model = self.predictor.model
        kinds = "plausibility", *(available_filters(model) if model.trained else ())
        return (*kinds, "frequency") if model.record.adaptation else kinds

    @property
    def usual_kind(self) -> FilterKind:
        """The filter that Predict applies to these words."""
        return self.usual.candidates.filter

    @cached_property
    def kind(self) -> FilterKind:
        """The filter on the sliders."""
        if (chosen := self.chosen.get("kind")) in self.kinds:
            return chosen
        on_own_words = self.usual.candidates.vocabulary_name == "model"
        return self.predictor.resolver.threshold_filter(on_own_words=on_own_words)

    @property
    def is_two_sided(self) -> bool:
        return self.kind == "specificity"

    @property
    def record(self) -> FilterRecord | None:
        return self.predictor.model.record.filters.get(self.kind)

    @cached_property
    def filter(self) -> Filter:
        return self.predictor.resolver.filter(self.kind, self.usual.grid.vocabulary)

    @cached_property
    def judged(self) -> NDArray[np.bool_]:
        """A mask of the pairs that a threshold can drop."""
        return ~self.filter.seen & ~np.isnan(self.filter.values)

    @property
    def is_in_percent(self) -> bool:
        """Plausibility spans orders of magnitude, so its slider is the share of pairs to drop."""
        return self.kind == "plausibility"

    @cached_property
    def span(self) -> tuple[float, float, int]:
        """The sliders' ends, and their decimal places."""
        return (0, 100, 0) if self.is_in_percent else self._range

    @cached_property
    def _range(self) -> tuple[float, float, int]:
        """Two thresholds just outside the judged pairs' values, and their decimal places."""
        values = self.filter.values[self.judged]
        if self.kind == "frequency":  # These are whole numbers of photos.
            return 0, int(values.max(initial=0)) + 1, 0
        least, most = (float(values.min()), float(values.max())) if len(values) else (0, 1)
        places = math.ceil(-math.log10(max(most - least, 1e-3) / _SLIDER_STEPS))
        step = 10.0**-places
        return round(least - step, places), round(most + step, places), places

    @cached_property
    def positions(self) -> tuple[float, float | None]:
        """What the low and the high slider show."""
        low, high = (
            float(moved) if isinstance(moved := self.chosen.get(side), int | float) else start
            for side, start in zip(("low", "high"), self._start(), strict=True)
        )
        return low, high if self.is_two_sided else None

    @cached_property
    def values(self) -> tuple[float, float | None]:
        """The low and the high threshold, as `--low` and `--high` take them."""
        low, high = self.positions
        return self._dropping(low / 100) if self.is_in_percent else low, high

    def _dropping(self, share: float) -> float:
        """The threshold that drops at most this share of the judged pairs. Ties stay together."""
        values = np.sort(self.filter.values[self.judged])
        count = max(0, int(share * len(values)))
        if count >= len(values):
            return self._range[1]
        dropped = values[values < values[count]]
        if not len(dropped):
            return self._range[0]
        return self._short((float(dropped[-1]) + float(values[count])) / 2)

    def _start(self) -> tuple[float, float]:
        least, most, _ = self.span
        if not self.chosen and self.usual_kind == "known":
            return most, most
        if self.record is None or (not self.chosen and self.usual_kind == "none"):
            return least, most
        low, high = self.record.chosen.low, self.record.chosen.high
        low = least if low is None else self._short(low)
        return low, most if high is None else self._short(high)

    def _short(self, threshold: float) -> float:
        """With as few decimals as leave the same pairs on each side of it."""
        values = self.filter.values[self.judged]
        sides = np.sign(values - threshold)
        rounded = (round(threshold, places) for places in range(self._range[2], _MOST_PLACES))
        return next((r for r in rounded if np.array_equal(np.sign(values - r), sides)), threshold)

    def last_dropped(self, kept: NDArray[np.bool_], count: int) -> NDArray[np.int64]:
        """The ids of the dropped pairs that are nearest a threshold."""
        dropped, (low, high) = np.flatnonzero(~kept & self.judged), self.values
        values = self.filter.values[dropped]
        distance = np.maximum(low - values, values - (math.inf if high is None else high))
        return dropped[distance.argsort()[:count]]
