"""Converting a BERT that is published only as safetensors weights into an int8 ONNX model."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

Weights = NDArray[np.float32]

# The domain of ONNX Runtime's own fused operators.
_FUSED = "com.microsoft"
_OPERATOR_SETS = {"": 17, _FUSED: 1}
# `onnx` defaults to its newest version of the format, which ONNX Runtime may not read yet.
_IR_VERSION = 8
# With all eight bits, sums overflow on processors that lack VNNI.
_LARGEST_WEIGHT = 63
_ROWS_AT_ONCE = 8192


def converted(weights: Path, config: dict[str, Any]) -> bytes:
    """Convert BERT weights to a serialised ONNX model from one text's `input_ids` to vectors.

    The model gives one vector for each token.
    """
    kind = config.get("model_type"), config.get("hidden_act", "gelu")
    if kind != ("bert", "gelu") or config.get("position_embedding_type", "absolute") != "absolute":
        raise ValueError("only a BERT can be converted, and it has no ONNX export")
    operator_sets = [helper.make_opsetid(*entry) for entry in _OPERATOR_SETS.items()]
    model = ModelProto(ir_version=_IR_VERSION, opset_import=operator_sets)
    # The graph is filled in place, since `make_graph` and `make_model` each copy all the weights.
    graph = model.graph
    graph.name = "bert"
    with safe_open(weights, "numpy") as file:
        builder = _GraphBuilder(graph, file, config)
        states = builder.embeddings("input_ids")
        for layer in range(config["num_hidden_layers"]):
            states = builder.encoder_layer(states, f"encoder.layer.{layer}")
    graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"]))
    graph.output.append(helper.make_tensor_value_info(states, TensorProto.FLOAT, None))
    serialised: bytes = model.SerializeToString()
    return serialised


class _GraphBuilder:
    """Adds a BERT's parts to an ONNX graph. Methods take and return the names of its values."""

    def __init__(self, graph: GraphProto, file: Any, config: dict[str, Any]) -> None:
        self._graph, self._file, self._config = graph, file, config
        has_prefix = any(name.startswith("bert.") for name in file.keys())  # noqa: SIM118
        self._prefix = "bert." if has_prefix else ""

    def embeddings(self, ids: str) -> str:
        # A multilingual model is mostly this table, so it is never held whole as floats.
        table = self._file.get_slice(f"{self._prefix}embeddings.word_embeddings.weight")
        rows = table.get_shape()[0]
        parts = (table[n : min(n + _ROWS_AT_ONCE, rows)] for n in range(0, rows, _ROWS_AT_ONCE))
        values, scales = map(np.concatenate, zip(*(_quantised(p, 127) for p in parts), strict=True))
        words = self._node("Cast", self._node("Gather", values, ids), to=TensorProto.FLOAT)
        words = self._node("Mul", words, self._node("Gather", scales[:, None], ids))
        positions = self._read("embeddings.position_embeddings.weight")
        positions += self._read("embeddings.token_type_embeddings.weight")[0]
        length = self._node("Shape", ids, start=1)
        positions_used = self._node("Slice", positions[None], np.array([0]), length, np.array([1]))
        return self._add_and_norm(words, positions_used, "embeddings")

    def encoder_layer(self, states: str, name: str) -> str:
        parts = [
            self._dense(states, f"{name}.attention.self.{p}") for p in ("query", "key", "value")
        ]
        heads = self._config["num_attention_heads"]
        attended = self._node("MultiHeadAttention", *parts, domain=_FUSED, num_heads=heads)
        attended = self._dense(attended, f"{name}.attention.output.dense")
        states = self._add_and_norm(attended, states, f"{name}.attention.output")
        wide = self._node("Gelu", self._dense(states, f"{name}.intermediate.dense"), domain=_FUSED)
        narrow = self._dense(wide, f"{name}.output.dense")
        return self._add_and_norm(narrow, states, f"{name}.output")

    def _dense(self, given: str, name: str) -> str:
        values, scales = _quantised(self._read(f"{name}.weight"), _LARGEST_WEIGHT)
        bias = self._read(f"{name}.bias")
        return self._node("DynamicQuantizeMatMul", given, values.T, scales, "", bias, domain=_FUSED)

    def _add_and_norm(self, one: str, other: str, name: str) -> str:
        scale, bias = (self._read(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        total = self._node("Add", one, other)
        return self._node("LayerNormalization", total, scale, bias, epsilon=epsilon)

    def _read(self, name: str) -> Weights:
        return np.array(self._file.get_tensor(self._prefix + name), np.float32)

    def _node(
        self, operator: str, *inputs: str | NDArray[Any], domain: str = "", **attributes: Any
    ) -> str:
        """Add a node to the ONNX graph, and return its output's name. Arrays become constants."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"v{len(self._graph.node)}"
        node = helper.make_node(operator, names, [output], domain=domain or None, **attributes)
        self._graph.node.append(node)
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _quantised(rows: Weights, largest: int) -> tuple[NDArray[np.int8], Weights]:
    """Round a matrix to integers of at most `largest`. Return them, and each row's scale."""
    scales = (np.maximum(np.abs(rows).max(axis=1), 1e-12) / largest).astype(np.float32)
    return (rows / scales[:, None]).round().astype(np.int8), scales
