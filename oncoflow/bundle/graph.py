"""Runs an exported network with OpenVINO."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import openvino

FILE = "graph.xml"


def has_bfloat16() -> bool:
    """Whether this CPU has bfloat16 instructions."""
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _with_expanded_weights(model: openvino.Model) -> openvino.Model:
    """OpenVINO would expand float16 weights in every call, which makes a transformer a quarter slower."""
    for operation in model.get_ops():
        if "decompression_0" in operation.get_rt_info():
            del operation.get_rt_info()["decompression_0"]
    return model


class Graph:
    """A compiled network that takes one image at a time, so that no prediction depends on its batch.

    With `throughput`, each calling thread gets its own cores; otherwise one call uses them all. `bfloat16` takes effect
    only on a CPU that supports it. `output_names` names the outputs in order, for a graph that has no names of its own.
    """

    _first_call, _has_run = threading.Lock(), False

    def __init__(
        self, folder: Path, *, throughput: bool = False, bfloat16: bool = False, output_names: Sequence[str] = ()
    ) -> None:
        settings = {
            "PERFORMANCE_HINT": "THROUGHPUT" if throughput else "LATENCY",
            # By default, OpenVINO picks the precision by CPU, even if it costs the network accuracy.
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 and has_bfloat16() else "f32",
            "ENABLE_CPU_PINNING": False,
        }
        core = openvino.Core()
        self._compiled = core.compile_model(_with_expanded_weights(core.read_model(folder / FILE)), "CPU", settings)
        self._local = threading.local()
        ports = self._compiled.outputs
        # Two outputs can be one tensor, which then has both names.
        self._indices = dict(zip(output_names, range(len(ports)), strict=False)) or {
            name: index for index, port in enumerate(ports) for name in port.get_names()
        }
        self.input_shapes = [tuple(port.shape)[1:] for port in self._compiled.inputs]

    def __call__(self, *inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The network's outputs by name, given its inputs for one image."""
        batch = [np.ascontiguousarray(array[None], np.float32) for array in inputs]
        # OpenVINO's bindings can deadlock if a process's first two calls come from two threads at once.
        with nullcontext() if Graph._has_run else Graph._first_call:
            if not hasattr(self._local, "request"):
                self._local.request = self._compiled.create_infer_request()
            outputs = self._local.request.infer(batch, share_inputs=True)
            Graph._has_run = True
        return {name: outputs[index][0] for name, index in self._indices.items()}
