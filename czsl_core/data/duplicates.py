"""Finding copies of a photo that were resized or saved again, with no model."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from czsl_core.data.boxes import file_of
from czsl_core.data.images import PhotoError, content_hash, load_photo, map_photos

_SIDE, _COARSE_SIDE = 16, 4
# The distance between two signatures of unit length, below which they are one photo's.
MAX_DISTANCE = 0.07
# Below this spread of levels a picture is too plain to be told from another.
_MIN_CONTRAST = 4
_MAX_COLOUR_SHIFT = 24
_NEIGHBOURS = 8


def hash_photos(paths: Iterable[Path]) -> dict[Path, str]:
    """The content hash of each file that can be opened."""

    def attempt(path: Path) -> str | None:
        try:
            return content_hash(path) if file_of(path).is_file() else None
        except OSError:
            return None

    distinct = list(dict.fromkeys(paths))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        hashes = zip(distinct, pool.map(attempt, distinct), strict=True)
        return {path: digest for path, digest in hashes if digest}


def hash_files(paths: Iterable[Path]) -> dict[Path, str]:
    """The content hash of each file that can be opened. A crop has its whole photo's hash."""
    return _by_file(hash_photos, paths)


def photo_signature(path: Path) -> NDArray[np.uint8] | None:
    """The photo squashed to 16 x 16 pixels, or None if it cannot be read."""
    try:
        photo = load_photo(path, min_side=4 * _SIDE)
    except PhotoError:
        return None
    return np.asarray(photo.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def near_duplicates(paths: Iterable[Path]) -> list[list[Path]]:
    """The groups of two files or more that show one photo. Exact copies are among them."""
    groups = defaultdict(list)
    for path, key in _copy_keys(paths).items():
        groups[key].append(path)
    return [group for group in groups.values() if len(group) > 1]


def photo_groups(paths: Iterable[Path]) -> dict[Path, str]:
    """A key for each photo that can be opened, which its near-duplicates and its crops share."""
    return _by_file(_copy_keys, paths)


def _by_file(
    keys_of: Callable[[Iterable[Path]], dict[Path, str]], paths: Iterable[Path]
) -> dict[Path, str]:
    files = {path: file_of(path) for path in paths}
    keys = keys_of(files.values())
    return {path: keys[file] for path, file in files.items() if file in keys}


def _copy_keys(paths: Iterable[Path]) -> dict[Path, str]:
    """The smallest content hash among each picture's copies, whatever their names or order."""
    hashes = hash_photos(paths)
    files = {digest: path for path, digest in hashes.items()}
    digests = sorted(files)
    found = map_photos(photo_signature, [files[digest] for digest in digests], "comparing photos")
    signatures = {
        digest: signature
        for digest, signature in zip(digests, found, strict=True)
        if signature is not None and signature.std(axis=(0, 1)).max() >= _MIN_CONTRAST
    }
    first: dict[int, str] = {}
    components = _components(np.stack([*signatures.values()])) if len(signatures) > 1 else []
    keys = {d: first.setdefault(c, d) for d, c in zip(signatures, components, strict=False)}
    return {path: keys.get(digest, digest) for path, digest in hashes.items()}


def _components(signatures: NDArray[np.uint8]) -> list[int]:
    """A group's number for each of the signatures (N, 16, 16, 3)."""
    from scipy.sparse import coo_array  # Slow to import, and only a split that is made needs it.
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    count, block = len(signatures), _SIDE // _COARSE_SIDE
    # Sums over blocks are few enough for a tree, and no farther apart than the signatures are.
    coarse = [
        _unit(signature).reshape(_COARSE_SIDE, block, _COARSE_SIDE, block, 3).sum(axis=(1, 3, 4))
        for signature in signatures
    ]
    points = np.reshape(coarse, (count, -1)) / (block * np.sqrt(3))
    _, nearest = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=MAX_DISTANCE)
    links = [
        (one, other)
        for one, others in enumerate(nearest.tolist())
        for other in others
        if one != other < count and _are_alike(signatures[one], signatures[other])
    ]
    rows, columns = np.array(links, dtype=int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), (rows, columns)), shape=(count, count))
    return connected_components(graph, directed=False)[1].tolist()


def _unit(signature: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The signature with its mean colour removed and its contrast normalised."""
    centred = signature - signature.mean(axis=(0, 1))
    return centred / np.linalg.norm(centred)


def _are_alike(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    shift = np.abs(one.mean(axis=(0, 1)) - other.mean(axis=(0, 1))).max()
    distance = np.linalg.norm(_unit(one) - _unit(other))
    return bool(shift < _MAX_COLOUR_SHIFT and distance < MAX_DISTANCE)
