import sys

from hpcnn.cli import main

sys.exit(main(["surface", *sys.argv[1:]]))
