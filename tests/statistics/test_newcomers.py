import numpy as np

from planktosift.statistics.newcomers import compute_onset_evidence, find_new_clusters


def test_only_late_cluster_is_found():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(2000, 16)).astype(np.float32)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    assert not len(find_new_clusters(embeddings[:300], embeddings[300:]))
    embeddings[:60] = 0.5 * embeddings[:60] + np.eye(16, dtype=np.float32)[0]
    indices = find_new_clusters(embeddings[:300], embeddings[300:])
    assert len(indices)
    assert (indices[:50] < 60).all()
    times = np.where(np.arange(2000) < 60, rng.integers(8, 12, 2000), rng.integers(0, 12, 2000))
    assert (np.argsort(-compute_onset_evidence(embeddings, times))[:30] < 60).mean() > 0.7
