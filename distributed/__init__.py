"""Training on 1 to N processes: batches, loop, checkpoints, stopping, tracking."""
