"""The keys of the stored format, by attribute name. Changing a value here changes the format."""

GRAPH_KEYS = {
    "trunk_features": "shared",
    "features": "features",
    "labels": "labels",
    "is_shot": "is_shot",
    "content_hashes": "hashes",
}
ARCHIVE_KEYS = {"labels": "labels", "content_hashes": "hashes"}
NEGATIVE_KEYS = {"trunk_features": "shared", "content_hashes": "hashes"}
GAS_KEYS = {"centers": "centres", "variances": "variances", "ages": "ages"}
PROTOTYPE_KEYS = {"means": "means", "counts": "counts", "concentration": "tightness"}
WHITENING_KEYS = {
    "pooled_whitening": {"center": "whiten_backbone.centre", "matrix": "whiten_backbone.matrix"},
    "projected_whitening": {"center": "whiten_output.centre", "matrix": "whiten_output.matrix"},
    "new_whitening": {"center": "whiten_new.centre", "matrix": "whiten_new.matrix"},
}
PROXIES_KEY, REFERENCE_CONFIDENCES_KEY, BLOCK_KEY = "proxies", "known", "shared"

USES_LOG_NORMS_KEY = "uses_log_norms"
"""Marks reference confidences that include log norms, as those under `space.refit` always do."""
USES_RIVALRY_KEY = "uses_rivalry"
"""Marks reference confidences that include the rivalry, and not the runners-up's mean."""
BASE_COUNT_KEY = "base_count"
"""The number of base classes, if there is a `space.calibrator`."""
TRAINED_HASHES_KEY = "trunk.0.tail.trained_hashes"
"""In the group `base`, if the backbone has fine-tuned blocks."""

MODULE_KEYS = {"mean_direction": "common", "channel_statistics": "colours"}
"""For the last component of a `state_dict` key. All other components are stored unchanged."""

BLOCK_PREFIX = "block-"
"""Starts the name of a group that is large and rarely needed, and so is read on demand."""

CHUNK_INFIX, CHUNK_KEY, CHUNK_SIZES_SUFFIX = "-chunk-", "rows", ".chunk_sizes"
"""The group graph-chunk-3 has some rows of a large tensor of the group graph."""
CHUNKED_GROUP_PREFIXES = "graph", "classes-", "negatives"
"""The groups in which an edit can change only some rows."""
