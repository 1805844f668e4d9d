"""Files that survive a kill, a power cut or a full disk."""
