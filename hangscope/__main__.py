import sys

from hangscope._cli.main import main

sys.exit(main())
