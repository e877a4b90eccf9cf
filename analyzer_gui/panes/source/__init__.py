"""The Source pane."""
