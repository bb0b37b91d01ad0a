"""The fitted class probabilities, on a synthetic stream."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from planktosift.statistics.descriptors import Descriptors, Examples, concatenate_descriptors, normalize_rows
from planktosift.statistics.intervals import compute_model_spread
from planktosift.statistics.posterior import FOLD_COUNT, MEMBER_COUNT, Posterior, fit_posterior
from planktosift.statistics.softmax_regression import Parameters, SoftmaxRegression

# The network knows taxa 0 to 5. Column 6 is a taxon that it lacks, 7 is a junk class and 8 is `unknown`.
CLASS_COUNT = 6
NEW_TAXON = 6
JUNK = 7
TAXON_COUNT = 7
COLUMN_COUNT = 9
AXES = np.eye(16)
# For each form: its centre in feature space, and its true column.
FORMS = {
    **{f"taxon_{index}": (5 * AXES[index], index) for index in range(CLASS_COUNT)},
    "changed": (5 * AXES[0] + 5 * AXES[6], 0),
    "debris": (2 * AXES[1] + 2 * AXES[2] + 2 * AXES[3] + 5 * AXES[7], JUNK),
    "newcomer": (2 * AXES[1] + 2 * AXES[4] + 5 * AXES[8], NEW_TAXON),
}


def make_examples(rng, **form_counts):
    forms = rng.permutation(np.repeat(list(form_counts), list(form_counts.values())))
    points = np.array([FORMS[form][0] for form in forms]) + rng.normal(0, 0.7, (len(forms), len(AXES)))
    logits = 1.5 * points[:, :CLASS_COUNT]
    distances = np.linalg.norm(points[:, None] - 5 * AXES[:CLASS_COUNT], axis=2).min(1)
    arrays = (normalize_rows(points), logits - logits.mean(1, keepdims=True), (distances - 3.6) / 0.5)
    descriptors = Descriptors._make(array.astype(np.float32) for array in arrays)
    return Examples(descriptors, np.array([FORMS[form][1] for form in forms]), np.ones(len(forms), np.float32))


def take_examples(examples, rows):
    return Examples(examples.descriptors.take(rows), examples.columns[rows], examples.weights[rows])


def fit_stream(library, stream, answers, **overrides):
    arguments = {
        "class_columns": np.arange(CLASS_COUNT),
        "taxon_count": TAXON_COUNT,
        "column_count": COLUMN_COUNT,
        "answer_folds": np.arange(len(answers.columns)) % FOLD_COUNT,
    }
    return fit_posterior(library=library, stream=stream, answers=answers, **(arguments | overrides))


def compute_counts(library, stream, answer_rows=slice(0)):
    """Return (members, columns)."""
    return fit_stream(library, stream, take_examples(stream, answer_rows)).predict(stream.descriptors).sum(1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def library(rng):
    return make_examples(rng, **{f"taxon_{index}": 60 for index in range(CLASS_COUNT)})


def test_unseen_debris_is_not_counted(library, rng):
    counts = compute_counts(library, make_examples(rng, taxon_0=200, taxon_1=100, debris=900))[0]
    assert np.abs(counts[:TAXON_COUNT] - [200, 100, 0, 0, 0, 0, 0]).sum() < 30
    assert counts[NEW_TAXON] < 1e-6


def test_rejected_debris_is_unknown_rather_than_known_junk(rng):
    class_columns = np.array([0, 1, 2, 3, 4, JUNK])
    library = make_examples(rng, **{f"taxon_{index}": 60 for index in range(CLASS_COUNT)})
    library = library._replace(columns=class_columns[library.columns])
    stream = make_examples(rng, taxon_0=100, taxon_5=100, debris=300)
    posterior = fit_stream(library, stream, take_examples(stream, slice(0)), class_columns=class_columns)
    assert posterior.predict(stream.descriptors)[0].sum(0)[JUNK:] == pytest.approx([100, 300], abs=35)


def test_typical_objects_keep_their_class_in_every_member(library, rng):
    assert compute_counts(library, make_examples(rng, taxon_0=100, taxon_1=100))[:, 0].min() > 65


def test_changed_taxon_is_counted_and_spread_spans_both_readings(library, rng):
    counts = compute_counts(library, make_examples(rng, changed=400, taxon_1=200))[:, 0]
    assert counts[0] > 280
    assert counts[0] - compute_model_spread(counts)[0] < 100


def test_few_answers_recover_discarded_form(library, rng):
    stream = make_examples(rng, changed=150, taxon_1=200, debris=900)
    counts = compute_counts(library, stream)[:, 0]
    assert counts[0] < 75
    assert counts[0] + compute_model_spread(counts)[1] > 75
    assert compute_counts(library, stream, slice(60))[0, 0] == pytest.approx(150, rel=0.2)


def test_answers_teach_new_taxon_and_junk(library, rng):
    counts = compute_counts(library, make_examples(rng, taxon_1=200, debris=700, newcomer=100), slice(100))[0]
    assert counts[NEW_TAXON] == pytest.approx(100, rel=0.15)
    assert counts[JUNK] == pytest.approx(700, rel=0.05)


def test_counts_do_not_depend_on_stream_order(library, rng):
    """Another order selects other landmarks and rounds differently."""
    stream = make_examples(rng, taxon_0=200, taxon_1=100, debris=500)
    first, second = (
        fit_stream(library, take_examples(stream, rows), take_examples(stream, slice(30)))
        .predict(stream.descriptors, 1)[0]
        .sum(0)
        for rows in (slice(None), rng.permutation(800))
    )
    np.testing.assert_allclose(first, second, atol=0.3)


def test_held_out_prediction_ignores_own_answer(library, rng):
    stream = make_examples(rng, taxon_0=100, taxon_1=100)
    answers = take_examples(stream, slice(20))
    relabelled = answers._replace(columns=np.append(5, answers.columns[1:]))
    first, second = (
        fit_stream(library, stream, examples).predict_held_out(answers.descriptors, np.arange(20) % FOLD_COUNT)
        for examples in (answers, relabelled)
    )
    np.testing.assert_allclose(first[0], second[0], atol=1e-4)
    assert second[1:, 5].sum() > 2 * first[1:, 5].sum()


def test_arrays_round_trip(library, rng):
    stream = make_examples(rng, taxon_0=30, debris=30)
    posterior = fit_stream(library, stream, take_examples(stream, slice(10)))
    restored = Posterior.from_arrays(posterior.to_arrays())
    np.testing.assert_allclose(restored.predict(stream.descriptors), posterior.predict(stream.descriptors), atol=1e-5)


@pytest.mark.parametrize(
    ("library_size", "stream_size", "answer_count"), [(0, 0, 0), (0, 1, 0), (0, 3, 3), (360, 0, 2), (360, 1, 1)]
)
@pytest.mark.parametrize(
    "class_columns", [range(CLASS_COUNT), [0] * CLASS_COUNT, [0, 0, 1, 1, JUNK, JUNK], [JUNK] * CLASS_COUNT]
)
def test_degenerate_inputs_give_probabilities(library, rng, *, library_size, stream_size, answer_count, class_columns):
    objects = make_examples(rng, taxon_0=3, debris=2)
    class_columns = np.array(class_columns)
    library = take_examples(library._replace(columns=class_columns[library.columns]), slice(library_size))
    stream = take_examples(objects, slice(stream_size))
    posterior = fit_stream(library, stream, take_examples(objects, slice(answer_count)), class_columns=class_columns)
    probabilities = posterior.predict(objects.descriptors)
    assert probabilities.shape == (MEMBER_COUNT, 5, COLUMN_COUNT)
    np.testing.assert_allclose(probabilities.sum(2), 1, atol=1e-5)
    assert (posterior.stream_mean > 0).all()


def test_narrow_junk_win_is_not_counted_as_runner_up(rng):
    """This arises with a junk class that was added to an adopted model, whose library has no example of it."""

    def make_descriptors(count, logits, score):
        embeddings = normalize_rows(rng.normal(size=(count, 8)))
        arrays = (embeddings, logits + rng.normal(0, 0.1, (count, 3)), rng.normal(score, 0.3, count))
        return Descriptors._make(array.astype(np.float32) for array in arrays)

    taxon = make_descriptors(100, [5, -5, 3], -2)
    junk = make_descriptors(300, [5, -5, 5.5], -3)
    labelled = concatenate_descriptors(make_descriptors(100, [5, -5, 3], -2), make_descriptors(100, [-5, 5, 0], -2))
    library = Examples(labelled, np.repeat([0, 1], 100), np.ones(200, np.float32))
    stream = Examples(concatenate_descriptors(taxon, junk), np.zeros(400, int), np.ones(400, np.float32))
    answers = take_examples(stream, slice(0))
    posterior = fit_stream(library, stream, answers, class_columns=np.arange(3), taxon_count=2, column_count=4)
    assert posterior.predict(junk)[0, :, 0].sum() < 15
    assert posterior.predict(taxon)[0, :, 0].sum() > 85


@pytest.mark.parametrize("feature_count", [3, 20])
def test_regression_matches_numerical_optimum(rng, feature_count):
    shapes = [(12, feature_count), (12, 3), (2, 12, 3), (4, 3), (feature_count, 4), (2,)]
    features, offsets, terms, mixing, *prior_mean = (rng.standard_normal(shape, np.float32) for shape in shapes)
    columns = rng.integers(3, size=12)
    row_weights = rng.exponential(size=12)
    start = np.append(*prior_mean).astype(float)

    is_allowed = columns[:, None] == np.arange(offsets.shape[1])
    is_allowed[:2] = ~is_allowed[:2]

    def compute_loss(parameters):
        logits = offsets + features @ parameters[:-2].reshape(-1, 4) @ mixing + np.tensordot(parameters[-2:], terms, 1)
        log_likelihoods = logsumexp(log_softmax(logits, 1), 1, b=is_allowed)
        return -row_weights @ log_likelihoods + np.square(parameters - start).sum() / 2

    fitted = SoftmaxRegression(features, offsets, terms, mixing, is_allowed).fit(Parameters(*prior_mean), row_weights)
    assert compute_loss(np.append(*fitted)) == pytest.approx(minimize(compute_loss, start).fun, abs=0.02)
