"""ONNX and TFLite models of an operator or two."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper, save_model


def onnx_model(nodes, inputs, outputs, constants=None, metadata=None, path="m.onnx"):
    """`inputs` and `outputs` give each name's type and shape."""

    def declared(tensors):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )
            for name, (dtype, shape) in tensors.items()
        ]

    weights = [numpy_helper.from_array(np.array(v), name) for name, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "graph", declared(inputs), declared(outputs), weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    helper.set_model_props(model, metadata or {})
    save_model(model, path)
    return Path(path)


def tflite_tensor(name, dtype, shape, scale=None, zero_point=0):
    """A side of -1 is free."""
    tensor = schema.TensorT()
    tensor.name = name
    tensor.type = getattr(schema.TensorType, dtype.upper())
    tensor.shape = [abs(side) for side in shape]
    tensor.shapeSignature = list(shape)
    if scale:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = [scale]
        tensor.quantization.zeroPoint = [zero_point]
    return tensor


def tflite_model(operator, given, made, path="m.tflite"):
    """Of one operator. A name that is not among the built-in ones is a custom operator."""
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    if code.builtinCode == schema.BuiltinOperator.CUSTOM:
        code.customCode = operator
    node = schema.OperatorT()
    node.inputs, node.outputs = [0], [1]
    graph = schema.SubGraphT()
    graph.tensors, graph.operators = [given, made], [node]
    graph.inputs, graph.outputs = [0], [1]
    model = schema.ModelT()
    model.version = 3
    model.operatorCodes, model.subgraphs, model.buffers = [code], [graph], [schema.BufferT()]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path(path).write_bytes(builder.Output())
    return Path(path)
