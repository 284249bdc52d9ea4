"""A collection's labels: those that it came with, and the decisions since. Its files are only read.

A decision belongs to a photo's content, so it holds wherever and under whatever name the photo is
met again.
"""

import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from czsl_core.collection.contents import Contents, Label, is_whole, path_text
from czsl_core.collection.decisions import Decision, table_key
from czsl_core.collection.store import Changes, Store
from czsl_core.data.dataset import Split
from czsl_core.data.listing import Entry
from czsl_core.data.readers.cells import heading
from czsl_core.data.readers.columns import USUAL_NAMES
from czsl_core.errors import UserError
from czsl_core.vocabulary import Pair

_UNDO_STEPS = 50
# The user's words are saved with their collection, and with this many of its photos, any one of
# which gives them to a collection that has none of its own.
_PHOTOS_WITH_WORDS = 32


@dataclass(frozen=True)
class Edit:
    """What someone did to a photo on a page, which may by now be out of date."""

    action: Literal["accept", "set", "remove"]
    photo: Path
    shown: Pair | None = None
    """The label or the proposal that the page showed with it."""
    typed: Pair = ("", "")
    """The words to set. An empty one stays as it is."""


@dataclass(frozen=True)
class UndoStep:
    name: str
    before: dict[str, Decision | None]
    after: dict[str, Decision]


class CollectionLabels:
    def __init__(
        self, contents: Contents, store: Store, collection_id: str = "", field: str = ""
    ) -> None:
        """Each `field` of a catalogue has its own decisions and words."""
        self._id, self.field = collection_id, field
        scope = "" if heading(field) in ("", *USUAL_NAMES["attribute"]) else f" {heading(field)}"
        self._decision_kind, self._words_kind = f"decision{scope}", f"words{scope}"
        self.contents, self._items, self._store = contents, contents.items, store
        self.photos = sorted(self._items, key=self.name_of)
        self.given = {p: item.label for p, item in self._items.items() if is_whole(item.label)}
        self.halves = {
            photo: item.label
            for photo, item in self._items.items()
            if item.label and photo not in self.given
        }
        self._copies: dict[str, list[Path]] = defaultdict(list)
        for photo in self.photos:
            self._copies[self._items[photo].content].append(photo)
        self._has_splits = any(item.split for item in self._items.values())

        self.confirmed: dict[Path, Label] = dict(self.given)
        self.words: tuple[tuple[str, ...], tuple[str, ...]] = (), ()
        """The attributes and the objects that the user asked for. Either may be empty."""
        self.revision = 0
        """The store's, so that what was computed from the labels is known to be old."""
        self.history: deque[UndoStep] = deque(maxlen=_UNDO_STEPS)
        self._decisions: dict[str, Decision] = {}
        self._lock = threading.RLock()
        self.refresh()
        if self._agreements():
            with self._lock, store.writing() as changes:
                self.refresh()
                changes |= self._records(self._agreements())
            self.refresh()

    def name_of(self, photo: Path) -> str:
        return self._items[photo].name

    def split_of(self, photo: Path) -> Split | None:
        """Where the collection has a split, a photo with none joins its copy's, or else train."""
        if not self._has_splits:
            return None
        splits = (self._items[each].split for each in (photo, *self._copies_of(photo)))
        return next(filter(None, splits), "train")

    def is_reviewed(self, photo: Path) -> bool:
        decision = self._in_force(self._items[photo].content)
        return decision is not None and decision.reviewed

    def needs_label(self, photo: Path) -> bool:
        """Whether the photo needs a label. An exact copy of a labelled photo does not."""
        return not any(copy in self.confirmed for copy in self._copies_of(photo))

    def overruled(self) -> list[Path]:
        """The photos that were labelled here, and for which a table now says something else."""
        with self._lock:
            return [self._copies[c][0] for c in self._decisions if self._in_force(c) is None]

    def conflicts(self) -> dict[Path, list[Label]]:
        """The photos whose exact copies had different labels in format 1, with those labels."""
        with self._lock:
            return {
                self._copies[content][0]: decision.conflicts
                for content, decision in self._decisions.items()
                if decision.conflicts and self._in_force(content)
            }

    def entries(self) -> list[Entry]:
        return [
            Entry(photo, *pair, self.split_of(photo), self.name_of(photo))
            for photo, pairs in self.confirmed.items()
            for pair in pairs
        ]

    def refresh(self) -> None:
        """Take in what has been saved since the last look, here or by another app."""
        with self._lock:
            if (revision := self._store.revision()) == self.revision:
                return
            if revision < self.revision:  # The store was moved away, or put back from a backup.
                self.revision, self._decisions, self.confirmed = 0, {}, dict(self.given)
            confirmed = dict(self.confirmed)  # Another thread may be reading the old one.
            for content, saved in self._store.read(self._decision_kind, self.revision).items():
                if content not in self._copies:
                    continue
                if saved is None:
                    self._decisions.pop(content, None)
                else:
                    self._decisions[content] = Decision.model_validate(saved)
                confirmed |= self._labels_of_copies(content)
            for key, words in self._store.read(self._words_kind, self.revision).items():
                if key == self._id or key in self._copies:
                    attributes, objects = self._store.get(self._words_kind, self._id) or words
                    self.words = tuple(attributes), tuple(objects)
            self.confirmed = {photo: label for photo, label in confirmed.items() if label}
            self.revision = revision

    def apply(self, edits: Sequence[Edit], *, reviewed: bool = False) -> None:
        """Save the edits as one step, each weighed against the photo's label as it is now."""
        with self._lock:
            with self._store.writing() as changes:
                self.refresh()
                labels: dict[Path, Label] = {}
                for edit in edits:
                    label = labels.get(edit.photo, self.confirmed.get(edit.photo, ()))
                    # A proposal is withdrawn once its photo has a label, whatever a page shows.
                    if edit.action != "accept" or (not label and self.needs_label(edit.photo)):
                        labels[edit.photo] = self._edited(label, edit)
                undecided = {self._items[photo].content for photo in self.conflicts()}
                labels = {
                    photo: label
                    for photo, label in labels.items()
                    if set(label) != set(self.confirmed.get(photo, ()))
                    or (reviewed and not self.is_reviewed(photo))
                    or self._items[photo].content in undecided
                }
                after = self._decide(labels, labels if reviewed else ())
                before = {content: self._decisions.get(content) for content in after}
                changes |= self._records(after)
            if after:
                self.history.append(UndoStep(secrets.token_hex(4), before, after))
            self.refresh()

    def undo(self, step_name: str) -> None:
        """Take back the last step, apart from the photos that another app has changed since."""
        with self._lock:
            if not self.history or self.history[-1].name != step_name:
                raise UserError("The labels have changed in the meantime, so nothing was undone.")
            step = self.history[-1]
            with self._store.writing() as changes:
                self.refresh()
                for content, made in step.after.items():
                    now = self._decisions.get(content)
                    if now is not None and now.label == made.label:
                        changes |= self._records({content: step.before[content]})
            self.history.pop()
            self.refresh()

    def use_words(self, attributes: Sequence[str], objects: Sequence[str]) -> None:
        with self._store.writing() as changes:
            changes |= self.word_records(attributes, objects)
        self.refresh()

    def word_records(self, attributes: Sequence[str], objects: Sequence[str]) -> Changes:
        keys = filter(None, [self._id, *sorted(self._copies)[:_PHOTOS_WITH_WORDS]])
        return {(self._words_kind, key): [attributes, objects] for key in keys}

    def carried_records(self, labels: Mapping[Path, Label], reviewed: Collection[Path]) -> Changes:
        """Take in labels that were saved by path. Where exact copies disagree, all are kept."""
        decisions = self._decide(labels, reviewed)
        for content, new in decisions.items():
            copies = self._copies[content]
            own = {path_text(c): _merged([labels.get(c, self.given.get(c, ()))]) for c in copies}
            # A copy that was left without the label does not disagree with it.
            by_path = [each for each in own.items() if each[1]] or list(own.items())
            old = self._decisions.get(content)
            if old is None:
                old = new.model_copy(update={"label": by_path[0][1]})
            elif old.by_path:
                by_path = [*old.by_path, *by_path]
            else:  # It was decided later, so it holds for every copy, and the others are reported.
                others = [label for _, label in by_path if label and label not in old.earlier]
                by_path = [("", label) for label in (old.label, *others)]
            update = {"by_path": tuple(by_path), "seen": new.seen | old.seen}
            decisions[content] = old.model_copy(update=update)
        return self._records(decisions)

    def _edited(self, label: Label, edit: Edit) -> Label:
        """A photo may have several pairs, and only the one that was shown is changed."""
        old = edit.shown
        if label and old not in label:
            if len(label) > 1:
                raise UserError(
                    f"The labels of {self.name_of(edit.photo)} had changed: look again."
                )
            old = label[0]
        others = [pair for pair in label if pair != old]
        if edit.action == "remove":
            return tuple(others)
        old_attribute, old_object = old or ("", "")
        attribute, object_ = edit.typed[0] or old_attribute, edit.typed[1] or old_object
        if not attribute or not object_:
            raise UserError(
                "A photo with no label needs both words: type an attribute and an object."
            )
        half = self.halves.get(edit.photo, ())
        if not label and (attribute, "") in half:  # Its row may give several attributes.
            return tuple((each, object_) for each, _ in half if each)
        return (*others, (attribute, object_))

    def _decide(
        self, labels: Mapping[Path, Label], reviewed: Collection[Path]
    ) -> dict[str, Decision]:
        decisions = {}
        for content in dict.fromkeys(self._items[photo].content for photo in labels):
            copies, old = self._copies[content], self._in_force(content) or Decision(label=())
            # A new label is for every exact copy, and a removal for just the copies that it names.
            label = _merged([labels[copy] for copy in copies if copy in labels])
            if not label:
                label = _merged([self.confirmed.get(c, ()) for c in copies if c not in labels])
            names = [self.name_of(copy) for copy in copies]
            # Names that are not here may be those of copies in another collection.
            left_out = set(old.left_out).union(names) - old.labelled_among(names)
            for copy in copies:
                if labels.get(copy) or not label:
                    left_out.discard(self.name_of(copy))
                elif copy in labels:
                    left_out.add(self.name_of(copy))
            decisions[content] = Decision(
                label=label,
                reviewed=any(copy in reviewed for copy in copies),
                left_out=tuple(sorted(left_out)),
                kept=tuple(sorted(set(names) - left_out)) if left_out.intersection(names) else (),
                seen=old.seen | self._said(content),
                earlier=tuple(
                    dict.fromkeys(filter(None, [*old.earlier, old.label, *old.conflicts]))
                ),
            )
        return decisions

    def _labels_of_copies(self, content: str) -> dict[Path, Label]:
        copies = self._copies[content]
        if (decision := self._in_force(content)) is None:
            return {copy: self.given.get(copy, ()) for copy in copies}
        kept = decision.labelled_among([self.name_of(copy) for copy in copies])
        return {c: decision.label_of(c) if self.name_of(c) in kept else () for c in copies}

    def _in_force(self, content: str) -> Decision | None:
        decision = self._decisions.get(content)
        if decision and any(decision.is_overruled(*said) for said in self._said(content).items()):
            return None
        return decision

    def _said(self, content: str) -> dict[str, Label]:
        """What each table says of the photo and its exact copies."""
        said: dict[str, Label] = {}
        for copy in self._copies[content]:
            item = self._items[copy]
            if item.labelled_by:
                table = table_key(item.labelled_by, self._id, item.upload)
                said[table] = _merged([said.get(table, ()), item.label, item.label_of_copies])
        return said

    def _agreements(self) -> dict[str, Decision]:
        """Note the tables that took a decision in or overruled it, so that an edit back shows."""
        agreed = {}
        for content, decision in self._decisions.items():
            same = {
                table: decision.label
                for table, said in self._said(content).items()
                if said == decision.label or decision.is_overruled(table, said)
            }
            if (seen := decision.seen | same) != decision.seen:
                agreed[content] = decision.model_copy(update={"seen": seen})
        return agreed

    def _copies_of(self, photo: Path) -> list[Path]:
        return self._copies[self._items[photo].content]

    def _records(self, decisions: Mapping[str, Decision | None]) -> Changes:
        return {
            (self._decision_kind, content): None if decision is None else decision.model_dump()
            for content, decision in decisions.items()
        }


def _merged(labels: Sequence[Label]) -> Label:
    return tuple(sorted({pair for label in labels for pair in label}))
