"""Other methods that DLVPM is compared with, and the comparison itself."""
