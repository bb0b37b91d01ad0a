"""Select the recorded objects whose answers improve the counts most."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planktosift.abundance.newcomers import sample_rejected_objects
from planktosift.abundance.notices import find_limit_exceedances
from planktosift.abundance.sample_posterior import SamplePosterior
from planktosift.abundance.series import Series
from planktosift.history.count_queries import list_readable_digests
from planktosift.history.descriptors import unpack_embeddings
from planktosift.statistics.newcomers import compute_onset_evidence
from planktosift.statistics.questions import POOL_FACTOR, draw_questions, score_questions

# Fractions of the budget. The rest is drawn at random, with known inclusion probabilities.
MAX_LIMIT_FRACTION = 0.1
NEWCOMER_FRACTION = 0.05
# Of the budget. No network trains on draws with the reason `audit`, so that the gate can use them.
AUDIT_FRACTION = 0.15
# An object can decide a limit only if its probability of counting towards it is at least this far from 0 and 1.
MIN_LIMIT_PROBABILITY = 0.01
MAX_NEWCOMER_CANDIDATES = 6000

type EligibilityFilter = Callable[[list[str]], set[str]]
"""Returns those of the digests that may be asked about."""


class Question(NamedTuple):
    digest: str
    reason: str
    inclusion_probability: float | None = None
    """None unless it was drawn at random."""


class _Candidate(NamedTuple):
    priority: float
    digest: str
    descriptor: bytes
    weight: float = 0.0
    sample_index: int = 0


class _CandidatePool:
    """Keeps the `capacity` candidates of the highest priority, one for each digest, in bounded memory."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._candidates: dict[str, _Candidate] = {}
        self._min_priority = -np.inf

    def add_candidate(self, candidate: _Candidate) -> None:
        if candidate.priority > self._min_priority:
            self._candidates.setdefault(candidate.digest, candidate)
        if len(self._candidates) > 2 * self._capacity:
            best = self.list_best()
            self._candidates = {candidate.digest: candidate for candidate in best}
            self._min_priority = best[-1].priority if best else np.inf

    def list_best(self) -> list[_Candidate]:
        return sorted(self._candidates.values(), reverse=True)[: self._capacity]


def select_questions(
    series: Series, sample_ids: Sequence[int], filter_eligible: EligibilityFilter, budget: int, rng: np.random.Generator
) -> list[Question]:
    """Select up to `budget` objects of `sample_ids` whose files still exist."""
    # Rounding at random gives a small budget its fractions on average.
    limit_quota, newcomer_quota, audit_quota = (
        int(fraction * budget + rng.random()) for fraction in (MAX_LIMIT_FRACTION, NEWCOMER_FRACTION, AUDIT_FRACTION)
    )
    limit_pool = _CandidatePool(limit_quota)
    newcomer_pool = _CandidatePool(MAX_NEWCOMER_CANDIDATES)
    draw_pool = _CandidatePool(POOL_FACTOR * budget + 1)
    limit_masks = _find_undecided_limits(series, sample_ids)
    for sample_index, sample_id in enumerate(sample_ids):
        posterior = series.estimate_sample(sample_id)
        rows = posterior.objects.rows
        is_eligible = _find_eligible_objects(series, sample_id, posterior, filter_eligible)
        for indices, members in _iter_eligible_members(posterior, is_eligible):
            weights = score_questions(members, len(series.classes.taxa))
            priorities = weights / (1 - rng.random(len(weights)))
            for index, priority, weight in zip(indices.tolist(), priorities.tolist(), weights.tolist(), strict=True):
                draw_pool.add_candidate(_Candidate(priority, rows[index]["digest"], rows[index]["descriptor"], weight))
            if sample_id in limit_masks:
                _add_limit_candidates(limit_pool, posterior, indices, members @ limit_masks[sample_id])
        for index in sample_rejected_objects(series, posterior)[0]:
            if is_eligible[index]:
                row = rows[index]
                newcomer_pool.add_candidate(_Candidate(rng.random(), row["digest"], row["descriptor"], 0, sample_index))

    questions = {candidate.digest: Question(candidate.digest, "limit") for candidate in limit_pool.list_best()}
    newcomers = [digest for digest in _rank_newcomers(newcomer_pool.list_best()) if digest not in questions]
    for digest in newcomers[: min(newcomer_quota, budget - len(questions))]:
        questions[digest] = Question(digest, "newcomer")
    candidates = [candidate for candidate in draw_pool.list_best() if candidate.digest not in questions]
    drawn_indices, inclusion_probabilities = draw_questions(
        np.array([candidate.weight for candidate in candidates]),
        np.array([candidate.priority for candidate in candidates]),
        unpack_embeddings([candidate.descriptor for candidate in candidates]),
        budget - len(questions),
        rng,
    )
    # The draws are in random order, so the first ones are a random subset.
    draws = [
        Question(candidates[index].digest, "audit" if rank < audit_quota else "count", float(probability))
        for rank, (index, probability) in enumerate(zip(drawn_indices, inclusion_probabilities, strict=True))
    ]
    return [*questions.values(), *draws]


def select_limit_questions(
    series: Series, sample_ids: Sequence[int], filter_eligible: EligibilityFilter, budget: int
) -> list[Question]:
    """Select up to `budget` objects of `sample_ids` whose answers may decide whether a limit is exceeded."""
    pool = _CandidatePool(budget)
    for sample_id, mask in _find_undecided_limits(series, sample_ids).items():
        posterior = series.estimate_sample(sample_id)
        is_eligible = _find_eligible_objects(series, sample_id, posterior, filter_eligible)
        for indices, members in _iter_eligible_members(posterior, is_eligible):
            _add_limit_candidates(pool, posterior, indices, members @ mask)
    return [Question(candidate.digest, "limit") for candidate in pool.list_best()]


def _find_undecided_limits(series: Series, sample_ids: Sequence[int]) -> dict[int, NDArray[np.float32]]:
    """Return, by sample id, an indicator matrix (columns, limits) of the classes in each limit that is undecided."""
    classes = series.classes
    exceedances = find_limit_exceedances(series, sample_ids)
    return {
        sample_id: np.array(
            [np.isin(classes.columns, classes.groups.get(label, [label])) for label in rows.label], np.float32
        ).T
        for sample_id, rows in exceedances[exceedances.is_undecided].groupby("sample_id")
    }


def _find_eligible_objects(
    series: Series, sample_id: int, posterior: SamplePosterior, filter_eligible: EligibilityFilter
) -> NDArray[np.bool_]:
    digests = filter_eligible(list_readable_digests(series.connection, sample_id, series.estimator.model.model_id))
    objects = posterior.objects
    return np.array([row["digest"] in digests for row in objects.rows], bool) & (objects.answers < 0)


def _iter_eligible_members(
    posterior: SamplePosterior, is_eligible: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.floating]]]:
    for indices, members in posterior.iter_members() if is_eligible.any() else ():
        yield indices[is_eligible[indices]], members[:, is_eligible[indices]]


def _add_limit_candidates(
    pool: _CandidatePool, posterior: SamplePosterior, indices: NDArray[np.intp], members: NDArray[np.floating]
) -> None:
    """Rank objects by uncertainty. `members` (members, indices, limits) is their probability of counting to a limit."""
    probabilities = members.mean(0)
    uncertainties = np.minimum(probabilities, 1 - probabilities).max(1)
    for index, uncertainty in zip(indices.tolist(), uncertainties.tolist(), strict=True):
        if uncertainty >= MIN_LIMIT_PROBABILITY:
            row = posterior.objects.rows[index]
            pool.add_candidate(_Candidate(uncertainty, row["digest"], row["descriptor"]))


def _rank_newcomers(candidates: list[_Candidate]) -> list[str]:
    """Return the digests in descending order of the evidence that their neighbours appeared late in the series."""
    embeddings = unpack_embeddings([candidate.descriptor for candidate in candidates])
    evidence = compute_onset_evidence(embeddings, np.array([candidate.sample_index for candidate in candidates]))
    return [candidates[index].digest for index in np.argsort(-evidence, kind="stable")]
