"""A pretrained timm model, with its own preprocessing and class names."""

from typing import Any

import timm  # first, so that a base install is told of the one extra that brings onnx too

# isort: split
import numpy as np
import onnx
import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

from gateway.errors import OfframpError, UsageError
from offramp.data.labels import distinct
from offramp.export.adapter import InputConversion, OutputKind, adapt
from offramp.export.graph import check_same, run_graph
from offramp.export.importer import ImportedNetwork, normalising
from offramp.export.torch_rung import export_rung
from offramp.kinds.image.importer import ImageImporter
from offramp.kinds.image.preparation import timm_preparation


def import_timm(name: str, options: ImageImporter) -> ImportedNetwork:
    module = load_timm(name)
    config = module.pretrained_cfg
    channels, height, width = config["input_size"]
    spec = options.spec(timm_preparation(config), options.size or (width, height), channels)
    mean, std = options.mean or config["mean"], options.std or config["std"]
    offset, gain = normalising(options.scale or 255, mean, std, channels)
    feed = InputConversion(np.dtype(np.float32), offset, gain, axes=(0, 3, 1, 2), reverse_channels=options.bgr)

    images = options.test_inputs(spec, feed)
    try:
        with torch.no_grad():
            wanted = module(torch.from_numpy(feed.apply(images))).numpy()
    except (AssertionError, RuntimeError) as error:
        raise UsageError(f"it does not take {spec.width}x{spec.height} images ({error}); leave --size out") from error
    source = onnx.load_from_string(export_rung(module, feed.apply(images[:2])))
    graph = adapt(source, spec.blank(), feed, OutputKind("logits", module.num_classes)).SerializeToString()
    check_same(run_graph(graph, images)[0], wanted)
    return ImportedNetwork(
        graph,
        spec,
        module.num_classes,
        _labels(module),
        "normalised as given" if options.mean or options.std or options.scale else "normalised as timm does",
    )


def load_timm(name: str) -> Any:
    try:
        module: Any = timm.create_model(name, pretrained=True, exportable=True)
    except Exception as error:  # timm and the hub's client share no base class
        cause = " ".join(str(error).split())[:300]
        if ":" in name or (timm.is_model(name) and "pretrained" not in cause):
            raise OfframpError(f"its weights could not be fetched: {cause}") from error
        raise UsageError(f"{cause}; the names are listed at https://huggingface.co/timm") from error
    if module.num_classes < 2:
        raise UsageError("it has no classifier, only features; train one with `offramp train`")
    return module.eval()


def _labels(module: Any) -> tuple[str, ...] | None:
    if names := module.pretrained_cfg.get("label_names"):
        return distinct([str(name) for name in names])
    if not (subset := infer_imagenet_subset(module)):
        return None
    imagenet = ImageNetInfo(subset)
    return distinct([imagenet.index_to_description(at).split(",")[0].strip() for at in range(module.num_classes)])
