protos:
	.venv/bin/python tools/protos.py

.PHONY: protos
