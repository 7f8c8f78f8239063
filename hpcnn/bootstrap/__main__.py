import sys

from hpcnn.cli import main

sys.exit(main(["bootstrap", *sys.argv[1:]]))
