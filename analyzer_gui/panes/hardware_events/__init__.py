"""The Hardware Events pane."""
