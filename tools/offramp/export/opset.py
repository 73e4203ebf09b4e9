"""Brings a model to an ONNX version that every supported ONNX Runtime loads. A gateway's may be older than this one."""

import onnx
from onnx import helper, inliner, version_converter

from gateway.errors import OfframpError
from offramp.export.graph import IR_VERSION, NEWEST_IR_VERSION, NEWEST_ML_OPSET, NEWEST_OPSET, OPSET

OLDEST_OPSET = 9  # the first with all that the adapter uses
STANDARD, MACHINE_LEARNING = ("", "ai.onnx"), "ai.onnx.ml"
FAILURES = (RuntimeError, TypeError, ValueError, version_converter.ConvertError, onnx.shape_inference.InferenceError)


def opset_of(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in STANDARD), None)


def portable(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` itself if it needs no conversion. Either way `model` is given a portable IR version."""
    model.ir_version = min(max(model.ir_version, IR_VERSION), NEWEST_IR_VERSION)
    if (opset := opset_of(model)) is None:
        model.opset_import.append(helper.make_opsetid("", OPSET))
    elif not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        try:
            model = version_converter.convert_version(_spelt_out(model), min(max(opset, OLDEST_OPSET), NEWEST_OPSET))
        except FAILURES as error:
            raise _too_new(f"its opset {opset} cannot be converted", f"opset {OPSET}") from error
    for entry in model.opset_import:
        if entry.domain == MACHINE_LEARNING and entry.version > NEWEST_ML_OPSET:
            if any(node.op_type == "TreeEnsemble" for node in model.graph.node):  # the one change in opset 5
                raise _too_new("it uses TreeEnsemble", f"opset {NEWEST_ML_OPSET} of {MACHINE_LEARNING}")
            entry.version = NEWEST_ML_OPSET
    return model


def _spelt_out(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its functions, and operators that are too new, such as Attention, replaced by their definitions."""
    model = inliner.inline_local_functions(model) if model.functions else model
    used = {node.op_type for node in model.graph.node if node.domain in STANDARD}
    old = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.since_version <= NEWEST_OPSET}
    if not (new := [("", operator) for operator in sorted(used - old)]):
        return model
    # The inliner needs the type of every operand, and does not look for it among the weights.
    weights = (helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in model.graph.initializer)
    model.graph.value_info.extend(weights)
    return inliner.inline_selected_functions(
        onnx.shape_inference.infer_shapes(model), new, inline_schema_functions=True
    )


def _too_new(problem: str, remedy: str) -> OfframpError:
    return OfframpError(f"{problem}, and a gateway's ONNX Runtime may be too old for it; export it again with {remedy}")
