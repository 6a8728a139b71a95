"""The HTTP API. Each question's route and description follow from its RPC, through which the call then goes."""
