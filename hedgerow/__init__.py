"""Federated learning on Flower that keeps training when participants lie."""
