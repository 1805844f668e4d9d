"""Gossip between real sites, which trade models directly over gRPC with mutual TLS."""
