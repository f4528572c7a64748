import sys

from stagewise.cli.main import main

sys.exit(main())
