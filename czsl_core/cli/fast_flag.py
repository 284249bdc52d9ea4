"""The flags `--fast` and `--no-fast`, which every command that encodes photos has."""

from typing import Annotated

import tyro

Fast = Annotated[
    bool | None,
    tyro.conf.DisallowNone,
    tyro.conf.arg(
        help="Run the frozen blocks in int8, as is the default on x86 processors. A close "
        "prediction may differ from that in float32, which --no-fast gives."
    ),
]
