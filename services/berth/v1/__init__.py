"""Messages and stubs generated from protos/berth/v1 by `make protos`."""
