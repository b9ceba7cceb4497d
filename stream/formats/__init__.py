"""Topic formats: records in, columns out."""
