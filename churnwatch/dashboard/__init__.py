"""The live page, its JSON API and the probes."""
