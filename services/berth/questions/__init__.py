"""The questions that people ask. Each has the same answer from the command line and over gRPC.

A question is an entry in `catalogue`, which names its type in `requests`, its type in `answers`, and the function that
answers it. Those three modules are quick to import: the engine is loaded only once a question is asked.
"""
