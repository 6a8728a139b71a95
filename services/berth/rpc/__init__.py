"""gRPC plumbing that every service shares: settings, servers, channels and limits."""
