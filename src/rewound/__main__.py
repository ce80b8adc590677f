import sys

from rewound.cli import main

sys.exit(main())
