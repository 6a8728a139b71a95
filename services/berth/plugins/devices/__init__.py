"""The parts of the plugin DynamicResources.

`inventory` keeps every device in a slot of some NumPy columns. `matching` says which slots a request may use, through
the CEL of `selectors`. `feasibility` evaluates all nodes at once, and calls `search` for the exact answer on one.
`steps` joins these for each extension point.
"""
