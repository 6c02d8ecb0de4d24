"""Finding wrong labels, outliers and leaks, from a pretrained model's features."""
