import sys

from czsl_core.cli import main

sys.exit(main())
