"""Helpers that run the accuracy benchmark."""

import json

from dms_benchmarks.accuracy.cli import main
from dms_benchmarks.accuracy.datasets import read_dataset
from dms_benchmarks.accuracy.evaluation import evaluate_dataset
from edge.bundle.manifest import load_bundle


def score_dataset(tracker, directory, held_out_only=False):
    dataset = read_dataset(directory)
    labels = [label for label in dataset.labels if label.is_held_out or not held_out_only]
    return evaluate_dataset(tracker, dataset._replace(labels=labels), load_bundle())


def run_bench_accuracy(directory, *options):
    """Run the command on the dataset in `directory`, and return that dataset's metrics from the JSON report."""
    report_path = directory / "report.json"
    assert main(list(map(str, [directory, "--precision", "fp32", "--json", report_path, *options]))) == 0
    return json.loads(report_path.read_text())[str(directory)]
