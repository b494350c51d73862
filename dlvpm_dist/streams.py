"""The independent random streams of a job, each drawn from `[seed, stream, ...]`."""

TEST_SPLIT, FOLDS, SAMPLE_ORDER = 0, 1, 2
NOISE, USERS_LAYERS, BATCHES = 4, 5, 6
TRIALS, DISTORTIONS, TILE_BATCHES = 7, 8, 9
