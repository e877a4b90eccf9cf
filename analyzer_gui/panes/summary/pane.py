from analyzer_gui.panes.base import Pane


class SummaryPane(Pane):
    title = "Summary"
