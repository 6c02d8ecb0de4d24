"""What `accelerate launch train.py` runs. `--help` lists the settings."""

import sys

from shardtune.launch.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
