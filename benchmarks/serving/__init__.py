"""Throughput and latency of the server, against its previous release and other frameworks."""
