"""The sections that every report can have. An analysis brings its own."""
