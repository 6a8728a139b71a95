"""Typed objects, quantities, selectors and configuration. Imports nothing else of berth."""
