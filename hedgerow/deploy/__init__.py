"""A real federation: the bundles of its server and sites, their keys, and their processes."""
