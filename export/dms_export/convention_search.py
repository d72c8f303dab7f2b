"""Searches the common conventions for those with which an external model has the lowest error."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from dms_common import onnx_graph
from dms_common.landmark_layouts import LAYOUTS, find_layouts
from dms_export.conventions import ANGLE_NAMES, AXIS_NAMES, CHOICES, INPUT_FIELDS, OUTPUT_FIELDS, Conventions
from dms_export.external_model import ExternalModel
from dms_export.graph_wrapper import INPUT_NAME, OUTPUT_NAME
from dms_export.reference_views import ReferenceView, compute_error_ratio, extract_inputs
from edge.array_types import Floats

# Each normalization is (mean, std).
_COMMON_NORMALIZATIONS = (
    ((0.0,), (255.0,)),
    ((127.5,), (127.5,)),
    ((0.0,), (1.0,)),
    ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),  # ImageNet
)
_COMMON_MARGINS = (1.0, 1.2, 1.5, 1.9)
# A candidate is significantly better than another only if it reduces the error to less than this fraction.
_SIGNIFICANT_ERROR_FRACTION = 0.75
# A difference of less than this fraction of the error limit is no evidence about conventions.
_MIN_ERROR_RATIO_DIFFERENCE = 0.05


class ConventionSearch:
    """Evaluates `model` on `views` under candidate conventions. Inference runs once per set of input conventions."""

    def __init__(self, model: ExternalModel, views: Sequence[ReferenceView]) -> None:
        self._model = model
        self._views = views
        self._raw_outputs: dict[tuple[Any, ...], Floats] = {}
        self._error_ratios: dict[Conventions, float] = {}

    def find_best_conventions(self) -> Conventions:
        """Return the model's declared conventions, unless others are significantly better."""
        declared = self._model.conventions
        best = self._select_simplest(declared, self._iter_output_conventions(declared))
        if "mean" in self._model.applicable_fields:
            # With a wrong normalization, any output convention can have the lowest error, so both are varied together.
            normalized = [replace(best, mean=mean, std=std) for mean, std in _COMMON_NORMALIZATIONS]
            candidates = itertools.chain.from_iterable(map(self._iter_output_conventions, normalized))
            best = self._select_simplest(declared, [best, *candidates])
        best = self._select_simplest(best, [replace(best, margin=margin) for margin in _COMMON_MARGINS])
        if self._model.input.is_color:
            best = self._select_simplest(best, [replace(best, channels=order) for order in CHOICES["channels"]])
        # A change that reduced the error while another field was still wrong may now be unnecessary.
        return self._select_simplest(declared, _iter_combinations(declared, best))

    def compute_outputs(self, conventions: Conventions) -> Floats:
        """Return the model's outputs for all views, mapped according to `conventions`."""
        cache_key = tuple(getattr(conventions, name) for name in INPUT_FIELDS)
        if cache_key not in self._raw_outputs:
            self._raw_outputs[cache_key] = self._run_model(conventions)
        return self._model.make_output_mapping(conventions).map_outputs(self._raw_outputs[cache_key])

    def compute_error_ratio(self, conventions: Conventions) -> float:
        """Return the model's mean error under `conventions`, divided by its limit."""
        if conventions not in self._error_ratios:
            meaning = self._model.make_output_mapping(conventions).meaning
            outputs = self.compute_outputs(conventions)
            self._error_ratios[conventions] = compute_error_ratio(meaning, outputs, self._views, conventions.margin)
        return self._error_ratios[conventions]

    def _run_model(self, conventions: Conventions) -> Floats:
        session = onnx_graph.create_session(self._model.build_raw_graph(conventions))
        inputs = extract_inputs(self._views, conventions.margin, self._model.input.size_px, self._model.input.is_color)
        return np.concatenate([session.run({INPUT_NAME: pixels})[OUTPUT_NAME] for pixels in inputs])

    def _select_simplest(self, baseline: Conventions, alternatives: Iterable[Conventions]) -> Conventions:
        """Among the candidates that are not significantly worse than the best, return the nearest to `baseline`."""
        error_ratios = {candidate: self.compute_error_ratio(candidate) for candidate in (baseline, *alternatives)}
        min_ratio = min(error_ratios.values())
        max_ratio = max(min_ratio / _SIGNIFICANT_ERROR_FRACTION, min_ratio + _MIN_ERROR_RATIO_DIFFERENCE)
        return min(
            (candidate for candidate, ratio in error_ratios.items() if ratio <= max_ratio),
            key=lambda candidate: (len(candidate.list_changed_options(baseline)), error_ratios[candidate]),
        )

    def _iter_output_conventions(self, conventions: Conventions) -> Iterator[Conventions]:
        """Yield `conventions` with every combination of the fields that apply to the model's outputs."""
        values_by_field: dict[str, Sequence[Any]] = {
            **CHOICES,
            "layout": find_layouts(LAYOUTS[conventions.layout].point_count),
            "angles": [angles for order in itertools.permutations(ANGLE_NAMES) for angles in _iter_signed_names(order)],
            # An odd number of negated axes would be a reflection, not a rotation.
            "axes": [axes for axes in _iter_signed_names(AXIS_NAMES) if sum(axis[0] == "-" for axis in axes) % 2 == 0],
        }
        field_names = OUTPUT_FIELDS[self._model.outputs.kind]
        for values in itertools.product(*(values_by_field[name] for name in field_names)):
            yield replace(conventions, **dict(zip(field_names, values, strict=True)))


def _iter_combinations(first: Conventions, second: Conventions) -> Iterator[Conventions]:
    """Yield every way to take each field from `first` or from `second`. `mean` and `std` come from the same one."""
    values_per_field = (dict.fromkeys(pair) for pair in zip(astuple(first), astuple(second), strict=True))
    normalizations = ((first.mean, first.std), (second.mean, second.std))
    for candidate in itertools.starmap(Conventions, itertools.product(*values_per_field)):
        if (candidate.mean, candidate.std) in normalizations:
            yield candidate


def _iter_signed_names(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield `names` with every combination of signs."""
    return itertools.product(*((name, f"-{name}") for name in names))
