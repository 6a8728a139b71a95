"""The workers: each follows the log into an engine, plans leased pods and commits the plan."""
