"""Substitute the champion in this process, without training or registering a model."""

import dataclasses

import pytest

from planktosift.abundance import series
from planktosift.inference.classifier import Classifier
from planktosift.monitoring import watcher


def patch_champion(monkeypatch, classifier):
    """Make `watch_sources` and `open_series` use `classifier` as the champion."""
    monkeypatch.setattr(watcher, "load_classifier", lambda *_: classifier)
    monkeypatch.setattr(series, "find_bundle", lambda *_: (classifier.bundle, classifier.version))


@pytest.fixture
def promote_model(classifier, monkeypatch):
    """Return a function that promotes a copy of the trained model as `version`, with bundle attributes overridden."""

    def promote_model(version, **overrides):
        model = Classifier(dataclasses.replace(classifier.bundle, digest=version), version)
        vars(model.bundle).update(overrides)
        patch_champion(monkeypatch, model)

    return promote_model
