"""Columnar cluster state, the plugin framework and the scheduling cycle. No I/O, no clock, no global state."""
