"""`python train.py …` is `czsl train …`."""

import sys

from czsl_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
