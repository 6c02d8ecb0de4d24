"""What people read: the report of a run, and the comparison of several."""
