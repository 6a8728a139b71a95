"""Plans the way from today's nodes to the cheapest that run the same pods. `planning` explains how."""
