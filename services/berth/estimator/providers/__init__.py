"""What adds and removes machines. `provider` is the interface."""
