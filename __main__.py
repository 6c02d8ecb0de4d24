"""`python -m shardtune`, and so `accelerate launch -m shardtune eval`."""

from shardtune.launch.cli import main

main()
