"""The HTTP layer: routes, authentication, admission control and the server."""
