"""berth's own plugins, one to a file, and the registry that makes profiles of them."""
