"""The methods paragraph for a paper."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from planktosift.abundance.accuracy import Accuracy
from planktosift.abundance.series import Series


def render_methods(series: Series, accuracy: Accuracy) -> tuple[str, str]:
    """Return the paragraph, and a Markdown page that holds it and the references to cite.

    The lineage of an early bundle lacks the loss and the data hash, which are then left out.
    """
    bundle = series.estimator.bundle
    versions = {name for joined in series.samples.model_version.unique() for name in joined.split("+")}
    environment = Environment(loader=PackageLoader("planktosift.reporting"), undefined=StrictUndefined)
    text = environment.get_template("methods.md").render(
        object_count=series.samples.objects.sum(),
        sample_count=len(series.samples),
        dates=series.samples.time.dropna().str[:10].unique().tolist(),
        release=version("planktosift"),
        version=series.version,
        other_versions=sorted(versions - {series.version}),
        digest=bundle.digest,
        backbone=bundle.network_config.get("backbone"),
        image_size=bundle.preprocessing.size,
        loss=bundle.lineage["params"].get("train", {}).get("loss"),
        training_image_count=bundle.reference.class_sizes.sum(),
        class_count=len(bundle.classes),
        data_hash=bundle.lineage.get("data_hash"),
        accuracy=accuracy.summary,
    )
    body, heading_marker, references = text.removeprefix("# Methods").partition("## ")
    paragraph = " ".join(body.split())
    return paragraph, f"# Methods\n\n{paragraph}\n\n{heading_marker}{references}\n"
