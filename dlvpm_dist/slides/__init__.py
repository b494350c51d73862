"""Whole-slide images: tiles, their augmentations, and scores drawn back over the slide."""

from dlvpm_dist.errors import import_extra

for _library in ("cv2", "openslide", "simplejpeg", "tifffile"):
    import_extra(_library, "slides")

# Work is spread over slides and tiles, so OpenCV's own threads would only compete for cores.
import_extra("cv2", "slides").setNumThreads(0)
