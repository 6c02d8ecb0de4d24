"""Model, preprocessing, metrics, the saved-model folder and prediction."""
