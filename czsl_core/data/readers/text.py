"""Bytes as text, and a sentence for the user wherever that took a guess."""

import re

import chardet

from czsl_core.data.wording import some_of
from czsl_core.errors import UserError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_EAST_ASIAN = ("cp932", "cp949", "gb18030", "big5")
WINDOWS_PAGES = ("cp874", *(f"cp{page}" for page in range(1250, 1259)), *_EAST_ASIAN)
DOS_PAGES = ("cp874", "cp437", "cp850", "cp852", "cp857", "cp862", "cp866", "cp737", *_EAST_ASIAN)
# A few accents fit several Latin code pages about equally, and these are much the commonest.
_PRIOR = {"cp1252": 1.2, "cp437": 1.2, "cp850": 1.2}


def decode(content: bytes, name: str, pages: tuple[str, ...] = WINDOWS_PAGES) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    readings = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content) + 1,
        compat_names=False,
        include_encodings=(*UNICODE, *pages),
    )
    best = max(readings, key=lambda r: r["confidence"] * _PRIOR.get(r["encoding"] or "", 1))
    encoding = best["encoding"] or "utf-8"
    try:
        return content.decode(encoding), encoding
    except UnicodeError:
        raise UserError(
            f"{name} is not text in UTF-8, UTF-16 or a Windows code page: save it again as "
            "'CSV UTF-8' or as .xlsx."
        ) from None


def guess_notes(name: str, text: str, encoding: str, remedy: str) -> tuple[str, ...]:
    """Nothing for Unicode. Otherwise the encoding, and some words by which to judge it."""
    if encoding in UNICODE:
        return ()
    words = dict.fromkeys(re.split(r'[\s,;|/"]+', text))
    shown = some_of([word[:30] for word in words if not word.isascii()], 4)
    return (
        f"{name} is not in Unicode, and was read in the encoding {encoding}: {shown}. "
        f"If those words are wrong, {remedy}.",
    )
