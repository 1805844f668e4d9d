"""The ClientApp, with its honest and malicious clients, and the mod that attacks from any other."""

from hedgerow.client_app.handlers import app
from hedgerow.client_app.mod import attack_mod

__all__ = ["app", "attack_mod"]
