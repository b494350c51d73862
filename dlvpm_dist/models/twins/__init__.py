"""Twin networks. A new objective is a file here, and a line in `config.histology`.

Each maps the two views' embeddings, float64 [tiles, outputs] for the global batch, to a loss.
"""
