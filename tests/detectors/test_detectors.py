import numpy as np
import pytest
from safetensors.numpy import load, save
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from planktosift.detectors import DETECTORS, Detector, Outputs, fit_detector, fused
from planktosift.errors import ModelError
from planktosift.model.engines.fidelity import TrialOutputs, compute_metric_differences, is_within_tolerance

RNG = np.random.default_rng(0)
MEANS = 6 * np.eye(4, 12)
LABELS = np.arange(400) % 4
# Existing bundles store these keys.
FUSED_KEYS = "project logits.whiten logits.means classes.whiten classes.means all.whiten all.means centre spread"
STORED_KEYS = {
    "pattern": FUSED_KEYS,
    "fused": FUSED_KEYS,
    "mahalanobis": "whiten means",
    "mahalanobis_plus": "whiten means",
    "relative_mahalanobis": "whiten means all.whiten all.means",
    "knn": "features",
    "vim": "origin main alpha",
    "cac": "centres",
    "msp": "",
    "energy": "",
}


def make_outputs(features):
    return Outputs(features.astype(np.float32), (features[:, :4] * 1.5).astype(np.float32))


TRAIN, HELD_OUT, KNOWN = (make_outputs(MEANS[LABELS] + RNG.normal(size=(400, 12))) for _ in range(3))
NOVEL = make_outputs(6 * np.eye(12)[8] + RNG.normal(size=(100, 12)))


def fit_on_train(name):
    return fit_detector(name, TRAIN, LABELS, HELD_OUT)


def compute_reference_distance(train, labels, points, ridge):
    """Return scipy's squared Mahalanobis distance to the nearest class, with `ridge` on the covariance's diagonal."""
    means = np.array([train[labels == label].mean(0) for label in np.unique(labels)])
    covariance = np.cov((train - means[labels]).T, bias=True) + ridge * np.eye(train.shape[1])
    return cdist(points, means, "mahalanobis", VI=np.linalg.inv(covariance)).min(1) ** 2


def compute_ridge(train):
    """Return 0.001 times the mean within-class variance."""
    return 1e-3 * np.mean([train[label == LABELS].var(0) for label in range(4)])


@pytest.mark.parametrize("name", DETECTORS)
class TestEveryDetector:
    def test_novel_scores_higher(self, name):
        detector = fit_on_train(name)
        scores = np.concatenate([detector.score(KNOWN), detector.score(NOVEL)])
        assert roc_auc_score(np.arange(500) >= 400, scores) > 0.95

    def test_serialization_round_trip(self, name):
        detector = fit_on_train(name)
        content = save({key: np.ascontiguousarray(array) for key, array in detector.arrays.items()})
        np.testing.assert_allclose(Detector(name, load(content)).score(KNOWN), detector.score(KNOWN))

    def test_stored_keys(self, name):
        assert set(fit_on_train(name).arrays) == set(STORED_KEYS[name].split())

    def test_missing_key_is_rejected(self, name):
        arrays = fit_on_train(name).arrays
        for missing_key in arrays:
            with pytest.raises(ModelError, match=missing_key):
                Detector(name, {key: array for key, array in arrays.items() if key != missing_key})

    def test_score_independent_of_batch(self, name):
        detector = fit_on_train(name)
        single_scores = [detector.score(KNOWN.select_rows(slice(row, row + 1)))[0] for row in range(20)]
        np.testing.assert_allclose(single_scores, detector.score(KNOWN)[:20], atol=1e-6)

    @pytest.mark.parametrize("row_count", [2, 5])
    def test_singular_features_give_finite_scores(self, name, row_count):
        train = Outputs(TRAIN.features[:row_count] * (np.arange(12) < 6), TRAIN.logits[:row_count])
        detector = fit_detector(name, train, LABELS[:row_count], HELD_OUT.select_rows(slice(1)))
        assert np.isfinite(detector.score(KNOWN)).all()
        assert np.isfinite(detector.score(make_outputs(np.zeros((1, 12))))).all()


@pytest.mark.parametrize("keys", [("junk.classes", "junk.usual", "junk.weight"), ("stream.weight", "stream.usual")])
def test_incomplete_optional_term_is_rejected(keys):
    Detector("energy", dict.fromkeys(keys, np.zeros(1)))
    for missing_key in keys:
        with pytest.raises(ModelError, match=missing_key):
            Detector("energy", {key: np.zeros(1) for key in keys if key != missing_key})


def test_energy_matches_scipy():
    np.testing.assert_allclose(fit_on_train("energy").score(KNOWN), -logsumexp(KNOWN.logits, 1), rtol=1e-5)


def test_msp_matches_scipy():
    np.testing.assert_allclose(fit_on_train("msp").score(KNOWN), -softmax(KNOWN.logits, 1).max(1), rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_mahalanobis_matches_scipy_at_any_scale(scale):
    expected = compute_reference_distance(TRAIN.features, LABELS, KNOWN.features, compute_ridge(TRAIN.features))
    detector = fit_detector("mahalanobis", TRAIN._replace(features=TRAIN.features * scale), LABELS, HELD_OUT)
    np.testing.assert_allclose(detector.score(KNOWN._replace(features=KNOWN.features * scale)), expected, rtol=1e-4)


def test_mahalanobis_plus_matches_scipy():
    train = normalize(TRAIN.features)
    expected = compute_reference_distance(train, LABELS, normalize(KNOWN.features), compute_ridge(train))
    np.testing.assert_allclose(fit_on_train("mahalanobis_plus").score(KNOWN), expected, rtol=1e-4)


def test_relative_mahalanobis_matches_scipy():
    train = TRAIN.features
    expected = compute_reference_distance(train, LABELS, KNOWN.features, compute_ridge(train))
    expected -= compute_reference_distance(train, 0 * LABELS, KNOWN.features, 1e-3 * train.var(0).mean())
    np.testing.assert_allclose(fit_on_train("relative_mahalanobis").score(KNOWN), expected, atol=1e-3)


def test_fused_matches_unprojected_computation(monkeypatch):
    monkeypatch.setattr(fused, "FEATURE_SHRINKAGE", 1e-9)
    train_logits = normalize(TRAIN.logits - TRAIN.logits.mean(1, keepdims=True))
    train_features = normalize(TRAIN.features)

    def compute_raw_scores(outputs):
        logits = normalize(outputs.logits - outputs.logits.mean(1, keepdims=True))
        logit_distance = compute_reference_distance(train_logits, LABELS, logits, compute_ridge(train_logits))
        features = normalize(outputs.features)
        relative_distance = compute_reference_distance(train_features, LABELS, features, 0)
        relative_distance -= compute_reference_distance(train_features, 0 * LABELS, features, 0)
        return np.column_stack([-logsumexp(outputs.logits, 1), logit_distance, relative_distance])

    held_out_scores = compute_raw_scores(HELD_OUT)
    expected = ((compute_raw_scores(NOVEL) - held_out_scores.mean(0)) / held_out_scores.std(0)).mean(1)
    np.testing.assert_allclose(fit_on_train("fused").score(NOVEL), expected, rtol=1e-3, atol=1e-3)


def test_pattern_equals_fused_with_few_classes():
    np.testing.assert_allclose(fit_on_train("pattern").score(KNOWN), fit_on_train("fused").score(KNOWN))


def test_pattern_downweights_energy_with_many_classes():
    labels = np.arange(2000) % 40
    logits = 6 * np.eye(40)[labels] + np.random.default_rng(1).normal(size=(2000, 40))
    outputs = Outputs(logits, logits)
    increase = {}
    for name in ("pattern", "fused"):
        detector = fit_detector(name, outputs, labels, outputs)
        increase[name] = detector.score(outputs._replace(logits=logits - 3)) - detector.score(outputs)
    assert increase["pattern"] == pytest.approx(increase["fused"] * (0.2 / 2.2) / (1 / 3))


def test_knn_matches_scikit_learn():
    distances, _ = NearestNeighbors(n_neighbors=5).fit(normalize(TRAIN.features)).kneighbors(normalize(KNOWN.features))
    np.testing.assert_allclose(fit_on_train("knn").score(KNOWN), distances[:, -1], atol=1e-5)


def test_vim_matches_computation_from_weights():
    rng = np.random.default_rng(2)
    weight = rng.normal(size=(4, 12))
    bias = rng.normal(size=4)
    train, test = (Outputs(outputs.features, outputs.features @ weight.T + bias) for outputs in (TRAIN, KNOWN))
    origin = -np.linalg.pinv(weight) @ bias
    residual_basis = np.linalg.svd(train.features - origin)[2][6:].T
    train_residuals, test_residuals = (
        np.linalg.norm((outputs.features - origin) @ residual_basis, axis=1) for outputs in (train, test)
    )
    alpha = logsumexp(train.logits, 1).mean() / train_residuals.mean()
    expected = alpha * test_residuals - logsumexp(test.logits, 1)
    np.testing.assert_allclose(fit_detector("vim", train, LABELS, train).score(test), expected, atol=1e-4)


def test_cac_worked_example():
    logits = np.array([[4, 0], [2, 0], [0, 9], [0, 4.0]])
    detector = fit_detector("cac", Outputs(logits, logits), np.array([0, 0, 0, 1]), HELD_OUT)
    assert detector.score(Outputs(logits, np.zeros((1, 2)))) == pytest.approx(3 / (1 + np.e))


def compute_differences_with_noise(noise_std):
    rng = np.random.default_rng(3)
    train, calibration, outliers = (
        Outputs(*(array + noise_std * rng.normal(size=array.shape) for array in outputs))
        for outputs in (TRAIN, HELD_OUT, NOVEL)
    )
    baseline = TrialOutputs(HELD_OUT, NOVEL)
    return compute_metric_differences(train, TrialOutputs(calibration, outliers), baseline, LABELS, LABELS)


def test_fidelity_accepts_small_error():
    assert is_within_tolerance(compute_differences_with_noise(1e-4))


def test_fidelity_rejects_large_error():
    differences = compute_differences_with_noise(3)
    assert not is_within_tolerance(differences)
    assert max(differences[name] for name in ("accuracy", "auroc", "kept")) < -1
