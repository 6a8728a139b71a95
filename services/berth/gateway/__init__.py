"""The one public address: checks who calls, then passes the call to the service that answers it."""
