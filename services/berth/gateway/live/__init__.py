"""What the console shows without asking a question. It follows from the log, and a `read` token may see it."""
