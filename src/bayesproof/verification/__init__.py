"""Check closed forms, derivations, samplers and evidences against each other."""
