"""What the running estimator does beyond answering: it orders nodes, and drains and removes them."""
