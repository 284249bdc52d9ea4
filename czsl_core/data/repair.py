"""Repairing the faults in a JPEG or a PNG that a browser overlooks and Pillow does not."""

import re
import zlib

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"

_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_NOT_SCAN_DATA = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# The segments that change how a JPEG looks: its rotation, its profile and its colour space.
_NEEDED_SEGMENT = re.compile(rb"Exif\0\0|ICC_PROFILE\0..|Adobe.{7}", re.DOTALL)
_NEEDED_CHUNKS = (b"tRNS", b"iCCP", b"eXIf")


def repairs(content: bytes) -> list[bytes]:
    """Copies without needless metadata. The photo is whole if they all decode to one picture.

    A JPEG with no end marker gets two, which end in different made-up data. A decoder reads that
    data only if the real data was cut short.
    """
    if content.startswith(PNG_START):
        return [_plain_png(content)]
    plain = _plain_jpeg(content)
    last_scan = plain[plain.rfind(_SCAN) + len(_SCAN) :]
    if _END in last_scan:
        return [plain]
    # A scan's header ends with its last coefficient, and the bits that later scans are to add.
    header_end = int.from_bytes(last_scan[:2])
    header = last_scan[:header_end]
    if len(header) < 8 or header[-2] != 63 or header[-1] & 15 or _NOT_SCAN_DATA.search(last_scan):
        return []
    return [plain.rstrip(b"\xff") + _made_up_data(byte) + _END for byte in (0x00, 0xB6)]


def _made_up_data(byte: int) -> bytes:
    """Filler data with all eight restart markers, in case the file was cut just before one."""
    filler = bytes([byte]) * 64
    return filler + b"".join(bytes([0xFF, 0xD0 + number]) + filler for number in range(8))


def _plain_jpeg(content: bytes) -> bytes:
    kept, at = [JPEG_START], len(JPEG_START)
    while content[at : at + 1] == b"\xff" and content[at : at + 2] not in (_SCAN, b"\xff"):
        end = at + 2 + int.from_bytes(content[at + 2 : at + 4])
        is_metadata = 0xE0 <= content[at + 1] <= 0xEF
        if not is_metadata or _NEEDED_SEGMENT.match(content[at + 4 : end]):
            kept.append(content[at:end])
        at = end
    return b"".join([*kept, content[at:]])


def _plain_png(content: bytes) -> bytes:
    kept, at = [PNG_START], len(PNG_START)
    while at < len(content):
        end = at + 12 + int.from_bytes(content[at : at + 4])
        chunk, kind = content[at:end], content[at + 4 : at + 8]
        is_critical = kind[:1].isupper()
        if is_critical or (
            kind in _NEEDED_CHUNKS and zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]
        ):
            kept.append(chunk)
        at = end
    return b"".join(kept)
