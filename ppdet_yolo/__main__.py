import sys

from ppdet_yolo.cli.main import main

sys.exit(main())
