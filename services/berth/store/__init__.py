"""The only code that knows Redis: the objects, the change log and the assume-cache."""
