"""The report that `dms-export` prints for each network."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table

from dms_export.variants import VariantResult
from edge.autotune.drift import DRIFT_LIMITS
from edge.bundle.writer import NewNetwork


def print_network_report(
    network: NewNetwork, details: Mapping[str, str], results: Sequence[VariantResult], latencies_ms: Mapping[str, float]
) -> None:
    """Print `details`, a table that compares the variants of `network`, and the reason for each omitted variant."""
    # Markup is disabled because tensor names come from the user's file, and can contain brackets.
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(network.role, style="bold")
    for label, text in details.items():
        console.print(f"  {label}: {text}", soft_wrap=True)
    console.print(_build_variant_table(network, results, latencies_ms))
    for result in results:
        if result.rejection_reason:
            console.print(f"  {result.variant} is omitted: {result.rejection_reason}.", soft_wrap=True)
        elif result.sensitive_layers:
            layer_names = ", ".join(result.sensitive_layers)
            console.print(f"  {result.variant} keeps these layers in FP32: {layer_names}", soft_wrap=True)
    console.print()


def _build_variant_table(
    network: NewNetwork, results: Sequence[VariantResult], latencies_ms: Mapping[str, float]
) -> Table:
    graphs = network.graphs
    drift_by_variant = {result.variant: result.drift for result in results}
    table = Table("", *graphs, "limit", box=None, padding=(0, 0, 0, 2))
    table.add_row("size, MB", *(f"{len(graph) / 1e6:.2f}" for graph in graphs.values()))
    table.add_row("size relative to fp32", *(f"{len(graph) / len(graphs['fp32']):.2f}×" for graph in graphs.values()))
    latency_cells = (f"{latencies_ms[variant]:.2f}" if variant in latencies_ms else "" for variant in graphs)
    table.add_row("latency on this CPU, ms", *latency_cells)
    for metric in results[0].drift:
        drift_cells = (
            f"{drift_by_variant[variant][metric]:.3f}" if variant in drift_by_variant else "" for variant in graphs
        )
        table.add_row(f"drift: {metric}", *drift_cells, f"{DRIFT_LIMITS[metric]:g}")
    return table
