"""Helpers that the export tests share."""

import shlex

import numpy as np
import onnx
from onnx import numpy_helper

from dms_export import cli
from dms_export.external_model import ExternalModel
from edge.bundle.manifest import load_bundle

BUNDLED_ROLES = ("detector", "face", "eyes")


def load_external_model(path, options=""):
    """Load `path` with `options`, which are written as on the command line."""
    args = cli.build_export_parser().parse_args(["model", "--images=images", "--out=out", *shlex.split(options)])
    return ExternalModel(path, cli.get_onnx_options(args))


def load_bundled_graph(role, variant="fp32"):
    return onnx.load(getattr(load_bundle(), role).get_path(variant))


def get_initializer(model, name):
    return next(tensor for tensor in model.graph.initializer if tensor.name == name)


def update_initializer(model, name, transform):
    """Replace the values of the initializer `name` with `transform(values)`."""
    tensor = get_initializer(model, name)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(transform(numpy_helper.to_array(tensor))), name))
