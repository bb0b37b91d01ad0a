"""The prior weight of the strict reading: how much suggests that the disputed objects are debris, not changed taxa.

An object is disputed if the strict reading discards it and the lenient reading counts it.
"""

import numpy as np

from planktosift.statistics.descriptors import FloatArray

MIN_STRICTNESS = 0.1
# The disputed objects' mean margin, as a fraction of the library's, at which the weight is 1 and MIN_STRICTNESS.
MARGIN_RATIOS = (0.55, 0.8)
# The weight is at least this times the objects named as junk over the disputed objects.
JUNK_FACTOR = 1.0


def estimate_strictness(
    stream_logits: FloatArray,
    disputed_weights: FloatArray,
    library_logits: FloatArray,
    library_weights: FloatArray,
    *,
    junk_count: float,
) -> float:
    """Return the larger of two signs of debris, from MIN_STRICTNESS to 1.

    - A changed taxon keeps a clear margin between its two best taxa, while debris lies between classes.
    - Unknown kinds of debris come with known ones.

    Args:
        stream_logits: (objects, taxa), rescaled to one norm.
        disputed_weights: (objects,), how much more of each the strict reading discards.
        library_logits: (images, taxa), rescaled likewise.
        library_weights: (images,), 0 for junk.
        junk_count: The number of the stream's objects whose top class is junk.
    """
    disputed_count = float(disputed_weights.sum()) + 1e-6
    strictness = float(np.clip(JUNK_FACTOR * junk_count / disputed_count, MIN_STRICTNESS, 1))
    if stream_logits.shape[1] < 2 or not library_weights.any():
        return strictness
    disputed_margin = disputed_weights @ _compute_margins(stream_logits) / disputed_count
    library_margin = float(np.average(_compute_margins(library_logits), weights=library_weights))
    margin_ratio = disputed_margin / max(library_margin, 1e-6)
    return max(strictness, float(np.interp(margin_ratio, MARGIN_RATIOS, (1, MIN_STRICTNESS))))


def _compute_margins(logits: FloatArray) -> FloatArray:
    ordered = np.sort(logits, 1)
    return ordered[:, -1] - ordered[:, -2]
