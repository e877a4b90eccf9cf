from analyzer_gui.panes.base import Pane


class SourcePane(Pane):
    title = "Source"
