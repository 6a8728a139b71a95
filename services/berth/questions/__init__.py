"""The questions that people ask. Each has the same answer from the command line and over gRPC.

A question is an entry in `catalogue`, which names its type in `requests`, its type in `answers` or in a module
`NAME_answer`, and the function that answers it. Those modules are quick to import: the engine is loaded only once a
question is asked.
"""
