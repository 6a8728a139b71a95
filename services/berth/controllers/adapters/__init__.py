"""Other projects' workloads, each described in the same few terms."""
