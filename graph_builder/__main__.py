"""`python -m graph_builder`."""

import sys

from graph_builder.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
