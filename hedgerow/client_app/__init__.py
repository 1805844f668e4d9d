"""The ClientApp: honest and malicious clients, of a server or in gossip."""

from hedgerow.client_app.handlers import app

__all__ = ["app"]
