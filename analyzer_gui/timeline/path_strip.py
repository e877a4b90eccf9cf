"""The critical path as one strip under the ruler, so that it shows whichever tracks are in sight."""

from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QWidget

from analyzer_gui.document import Document
from analyzer_gui.state.colours import paints_of
from analyzer_gui.state.tracks import HEADER_HEIGHT, LANE_HEIGHT
from analyzer_gui.theme import current_theme, timeline_font
from analyzer_gui.timeline.drawing import Lettering, paint_strip_header

_PADDING, _DEPTH = 2, 6
_LEAST_LABEL_WIDTH = 30


class PathStrip(QWidget):
    """A pixel that holds several causes is divided among them by height."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self._lettering = document, Lettering(timeline_font())
        self.setFixedHeight(HEADER_HEIGHT)
        self.setAccessibleName("Critical path")
        for signal in (document.moved, document.arranged):
            signal.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        _summary, _paints, _scale = self._document.view.summary, paints_of(current_theme()), self.devicePixelRatioF()
        self.rect().adjusted(0, _PADDING, 0, -_PADDING - 1)
        paint_strip_header(self, [("path", "Critical path")], (self.height() - LANE_HEIGHT) // 2 + 1)
