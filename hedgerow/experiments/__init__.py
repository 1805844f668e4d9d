"""Around a run: its config, presets, folder, scores and what the user sees."""
