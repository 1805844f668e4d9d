"""Serverless training: the DSGD round, for many nodes at once, and the links between hosts."""
