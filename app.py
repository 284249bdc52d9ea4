"""`python app.py` is `czsl app`."""

import sys

from czsl_core.cli import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
