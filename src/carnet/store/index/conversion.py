"""Converting a model that is published only as safetensors weights into an int8 ONNX model.

The graph is built from ONNX Runtime's fused operators. Its input, `input_ids`, is a batch of texts
of one length, and its output has a vector for each token.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper, save_model
from safetensors import safe_open

from carnet.store.index.models import MOST_TOKENS

Weights = NDArray[np.float32]

# The domain of ONNX Runtime's own fused operators.
_FUSED = "com.microsoft"
_OPERATOR_SETS = {"": 17, _FUSED: 1}
# `onnx` defaults to its newest version of the format, which ONNX Runtime may not read yet.
_IR_VERSION = 8
# With all eight bits, sums overflow on processors that lack VNNI.
_LARGEST_WEIGHT = 63
_ROWS_AT_ONCE = 8192
_MASKED = np.array(-1e4, np.float32)


def converted(weights: Path, config: dict[str, Any], *, first_token_only: bool) -> ModelProto:
    """Convert the weights of a BERT or a ModernBERT to an ONNX model.

    With `first_token_only`, a ModernBERT's last layer skips the other tokens.
    """
    operator_sets = [helper.make_opsetid(*entry) for entry in _OPERATOR_SETS.items()]
    model = ModelProto(ir_version=_IR_VERSION, opset_import=operator_sets)
    # The graph is filled in place, since `make_graph` and `make_model` each copy all the weights.
    graph = model.graph
    graph.name = str(config.get("model_type"))
    with safe_open(weights, "numpy") as file:
        if graph.name == "bert":
            states = _Bert(graph, file, config).encode("input_ids")
        elif graph.name == "modernbert":
            states = _ModernBert(graph, file, config).encode("input_ids", first_token_only)
        else:
            raise ValueError("only a BERT or a ModernBERT can be converted, and it has no export")
    shape = ["texts", "tokens"]
    graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, shape))
    graph.output.append(helper.make_tensor_value_info(states, TensorProto.FLOAT, None))
    return model


def save(model: ModelProto, folder: Path) -> None:
    """Write a model with its weights in a file of their own, which ONNX Runtime maps into memory.

    It then loads in half the time, and processes share its vocabulary. The graph is moved last.
    """
    with TemporaryDirectory(dir=folder) as scratch:
        graph, weights = Path(scratch, "model.onnx"), Path(scratch, "model.onnx_data")
        save_model(model, graph, save_as_external_data=True, location=weights.name)
        for file in (weights, graph):
            file.chmod(0o644)
            with file.open("ab") as written:
                os.fsync(written.fileno())
            file.replace(folder / file.name)


class _GraphBuilder:
    """Adds a model's parts to an ONNX graph. Methods take and return the names of its values."""

    def __init__(self, graph: GraphProto, file: Any, config: dict[str, Any]) -> None:
        self._graph, self._file, self._config = graph, file, config
        # A model that was saved with a head has its encoder's weights under a prefix.
        self._names = {
            name.removeprefix("bert.").removeprefix("model."): name
            for name in file.keys()  # noqa: SIM118
        }

    def _look_up(self, ids: str, name: str) -> str:
        # A multilingual model is mostly this table, so it is never held whole as floats.
        table = self._file.get_slice(self._names[name])
        rows = table.get_shape()[0]
        parts = (table[n : min(n + _ROWS_AT_ONCE, rows)] for n in range(0, rows, _ROWS_AT_ONCE))
        quantised = (_quantised(np.asarray(part, np.float32), 127) for part in parts)
        values, scales = map(np.concatenate, zip(*quantised, strict=True))
        words = self._node("Cast", self._node("Gather", values, ids), to=TensorProto.FLOAT)
        return self._node("Mul", words, self._node("Gather", scales[:, None], ids))

    def _dense(self, given: str, name: str, part: int = 0, parts: int = 1) -> str:
        """Apply a linear layer, or one of the equal `parts` that its weights are stacked from."""
        rows = np.split(self._read(f"{name}.weight"), parts)[part]
        values, scales = _quantised(rows, _LARGEST_WEIGHT)
        bias = [np.split(own, parts)[part] for own in self._bias(name)]
        return self._fused("DynamicQuantizeMatMul", given, values.T, scales, "", *bias)

    def _norm(self, given: str, name: str, epsilon: float) -> str:
        scale = self._read(f"{name}.weight")
        return self._node("LayerNormalization", given, scale, *self._bias(name), epsilon=epsilon)

    def _attend(self, *inputs: str) -> str:
        heads = self._config["num_attention_heads"]
        return self._fused("MultiHeadAttention", *inputs, num_heads=heads)

    def _activate(self, given: str, function: str) -> str:
        if function == "silu":
            return self._fused("QuickGelu", given, alpha=1.0)
        if function == "gelu":
            return self._fused("Gelu", given)
        raise ValueError(f"its activation, {function}, cannot be converted")

    def _bias(self, name: str) -> list[Weights]:
        return [self._read(f"{name}.bias")] if f"{name}.bias" in self._names else []

    def _read(self, name: str) -> Weights:
        return np.array(self._file.get_tensor(self._names[name]), np.float32)

    def _fused(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        return self._node(operator, *inputs, domain=_FUSED, **attributes)

    def _node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Add a node to the ONNX graph, and return its output's name. Arrays become constants."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"v{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


class _Bert(_GraphBuilder):
    def encode(self, ids: str) -> str:
        if self._config.get("position_embedding_type", "absolute") != "absolute":
            raise ValueError("only a BERT with absolute positions can be converted")
        positions = self._read("embeddings.position_embeddings.weight")
        positions += self._read("embeddings.token_type_embeddings.weight")[0]
        length = self._node("Shape", ids, start=1)
        used = self._node("Slice", positions[None], np.array([0]), length, np.array([1]))
        words = self._look_up(ids, "embeddings.word_embeddings.weight")
        states = self._add_and_norm(words, used, "embeddings")
        for layer in range(self._config["num_hidden_layers"]):
            states = self._layer(states, f"encoder.layer.{layer}")
        return states

    def _layer(self, states: str, name: str) -> str:
        parts = (f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
        attended = self._attend(*(self._dense(states, part) for part in parts))
        attended = self._dense(attended, f"{name}.attention.output.dense")
        states = self._add_and_norm(attended, states, f"{name}.attention.output")
        wide = self._dense(states, f"{name}.intermediate.dense")
        wide = self._activate(wide, self._config.get("hidden_act", "gelu"))
        narrow = self._dense(wide, f"{name}.output.dense")
        return self._add_and_norm(narrow, states, f"{name}.output")

    def _add_and_norm(self, one: str, other: str, name: str) -> str:
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        return self._norm(self._node("Add", one, other), f"{name}.LayerNorm", epsilon)


class _ModernBert(_GraphBuilder):
    def encode(self, ids: str, first_token_only: bool) -> str:
        config = self._config
        layers, epsilon = config["num_hidden_layers"], float(config["norm_eps"])
        rotations = {kind: self._rotations(kind) for kind in ("global", "local")}
        masks = {"global": [], "local": ["", "", self._window(ids)]}
        words = self._look_up(ids, "embeddings.tok_embeddings.weight")
        states = self._norm(words, "embeddings.norm", epsilon)
        for layer in range(layers):
            name = f"layers.{layer}"
            kind = "local" if layer % config["global_attn_every_n_layers"] else "global"
            normed = self._norm(states, f"{name}.attn_norm", epsilon) if layer else states
            query, key, value = (self._dense(normed, f"{name}.attn.Wqkv", n, 3) for n in range(3))
            query, key = (
                self._fused("RotaryEmbedding", own, np.array([0]), *rotations[kind])
                for own in (query, key)
            )
            attended = self._attend(query, key, value, *masks[kind])
            if first_token_only and layer == layers - 1:
                attended, states = map(self._first_token, (attended, states))
            states = self._node("Add", states, self._dense(attended, f"{name}.attn.Wo"))
            normed = self._norm(states, f"{name}.mlp_norm", epsilon)
            states = self._node("Add", states, self._feed_forward(normed, f"{name}.mlp"))
        return self._norm(states, "final_norm", epsilon)

    def _feed_forward(self, given: str, name: str) -> str:
        wide, gate = (self._dense(given, f"{name}.Wi", n, 2) for n in range(2))
        gated = self._node("Mul", self._activate(wide, self._config["hidden_activation"]), gate)
        # A few tokens have huge values here, and one scale for all would round the rest to nothing.
        scales = self._node("ReduceMax", self._node("Abs", gated), axes=[-1])
        narrow = self._dense(self._node("Div", gated, scales), f"{name}.Wo")
        return self._node("Mul", narrow, scales)

    def _rotations(self, kind: str) -> list[str]:
        """Return the tables of cosines and sines for rotary position embeddings."""
        width = self._config["hidden_size"] // self._config["num_attention_heads"]
        frequencies = float(self._config[f"{kind}_rope_theta"]) ** (-np.arange(0, width, 2) / width)
        angles = np.outer(np.arange(MOST_TOKENS), frequencies)
        return [self._constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

    def _window(self, ids: str) -> str:
        """Return the attention bias that hides far tokens from each other in a local layer."""
        length = self._node("Squeeze", self._node("Shape", ids, start=1))
        positions = self._node("Range", np.array(0), length, np.array(1))
        column = self._node("Reshape", positions, np.array([1, 1, -1, 1]))
        distances = self._node("Abs", self._node("Sub", column, positions))
        is_far = self._node("Greater", distances, np.array(self._config["local_attention"] // 2))
        return self._node("Where", is_far, _MASKED, np.zeros_like(_MASKED))

    def _first_token(self, states: str) -> str:
        return self._node("Slice", states, np.array([0]), np.array([1]), np.array([1]))


def _quantised(rows: Weights, largest: int) -> tuple[NDArray[np.int8], Weights]:
    """Round a matrix to integers of at most `largest`. Return them, and each row's scale."""
    scales = (np.maximum(np.abs(rows).max(axis=1), 1e-12) / largest).astype(np.float32)
    return (rows / scales[:, None]).round().astype(np.int8), scales
