"""The binders: they turn assumptions into bindings, tell pods why they wait, and remove preemption's victims."""
