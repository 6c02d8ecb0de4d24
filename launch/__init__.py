"""The command line, Accelerate configs, recipes and the W&B sweep."""
