"""Inference engines for an exported network, on the CPU or a GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from planktosift.imaging.preprocessing import Preprocessing
from planktosift.model.engines.cpu import CpuEngine, InferenceFunction, has_int8
from planktosift.model.engines.gpu import create_torch_engine, has_gpu
from planktosift.model.filenames import GRAPH_FILE

# Cost = bytes of the graph x pixels per image x poses. The default network's is less than half of this.
MAX_LIGHT_COST = 16e6 * 128**2


class ExportedNetwork(NamedTuple):
    """A trained network's files, and the settings that rebuild it in torch."""

    directory: Path
    quantized_graph: Path
    network_config: Mapping[str, Any]
    class_count: int
    preprocessing: Preprocessing

    def is_heavy(self) -> bool:
        """Return whether a GPU would be faster. A light network's short steps leave a GPU mostly idle."""
        pose_count = 4 if self.network_config.get("flips") else 1
        return (self.directory / GRAPH_FILE).stat().st_size * self.preprocessing.size**2 * pose_count > MAX_LIGHT_COST

    def runs_on_gpu(self) -> bool:
        return self.is_heavy() and has_gpu()

    def create_engine(self, precision: str, thread_count: int | None = None) -> InferenceFunction:
        """Compile the network in `precision`. A `thread_count` selects the CPU, and limits the cores used."""
        if thread_count is None and self.runs_on_gpu():
            return create_torch_engine(
                self.directory,
                self.network_config,
                self.class_count,
                self.preprocessing,
                precision=precision,
                device="cuda",
            )
        graph = self.quantized_graph if precision == "int8" and has_int8() else self.directory / GRAPH_FILE
        return CpuEngine(graph, precision, thread_count)
