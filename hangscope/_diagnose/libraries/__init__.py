"""Decoders that restate a finding in the terms of a known library, one module each."""
