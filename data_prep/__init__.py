"""Reading images and labels, and the shard format. Imports no torch at start-up."""
