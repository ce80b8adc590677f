"""Figures that are worked out by replaying policies over a workload."""
