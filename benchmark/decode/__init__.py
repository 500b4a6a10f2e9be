"""Decoders: the time of a token, a prompt and a step of Whisper, against each peer."""
