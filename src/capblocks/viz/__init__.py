"""Seeing what a model did. The figures need the ``plots`` extra; the report needs nothing more."""

from capblocks.data.readers.features.regions import grid_boxes
from capblocks.viz.history import plot_history
from capblocks.viz.panels import plot_attention, plot_pairs
from capblocks.viz.report import Report, write_report
from capblocks.viz.sentence import plot_balance, plot_triplets

__all__ = [
    "Report",
    "grid_boxes",
    "plot_attention",
    "plot_balance",
    "plot_history",
    "plot_pairs",
    "plot_triplets",
    "write_report",
]
