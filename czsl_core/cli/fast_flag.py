"""The flags `--fast` and `--no-fast`, which every command that encodes photos has."""

from typing import Annotated

import tyro

Fast = Annotated[
    bool | None,
    tyro.conf.DisallowNone,
    tyro.conf.arg(
        help="Run the frozen blocks in int8, which is the default on x86 processors. --no-fast "
        "uses float32. The two may disagree when two pairs have nearly equal scores."
    ),
]
