"""Image decoding, data sources, benchmarks, splits and augmentation."""
