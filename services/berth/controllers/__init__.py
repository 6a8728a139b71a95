"""What Kubernetes' controllers would do: replacements, rollouts, drains and evictions. No I/O."""
