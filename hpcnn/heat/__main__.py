import sys

from hpcnn.cli import main

sys.exit(main(["heat", *sys.argv[1:]]))
