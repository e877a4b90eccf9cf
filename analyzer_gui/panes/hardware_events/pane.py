from analyzer_gui.panes.base import Pane


class HardwareEventsPane(Pane):
    title = "Hardware Events"
