"""The one way to put a pod on a node, with reservations, preemption and gangs."""
