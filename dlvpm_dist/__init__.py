"""Deep latent variable path modelling, in one process or on a Ray cluster."""
