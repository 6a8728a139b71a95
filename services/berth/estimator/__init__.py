"""The estimator: the cheapest nodes that really run the pending pods, and the nodes that can go."""
