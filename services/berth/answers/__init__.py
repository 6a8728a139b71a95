"""The questions that people ask. Each answer is a JSON object, the same from the command line and over gRPC."""
