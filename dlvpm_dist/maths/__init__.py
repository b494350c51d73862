"""The method's mathematics, free of files, Ray and MLflow."""
