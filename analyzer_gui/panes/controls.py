"""Controls and layouts of the Summary and Hardware Events panes."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QComboBox, QLayout, QSplitter, QTabBar, QVBoxLayout, QWidget


def under(top: QLayout, content: QWidget) -> QWidget:
    column = QVBoxLayout(both := QWidget())
    column.setContentsMargins(0, 0, 0, 0)
    column.setSpacing(0)
    column.addLayout(top)
    column.addWidget(content, 1)
    return both


def halves(left: QWidget, right: QWidget, left_share: float) -> QSplitter:
    splitter = QSplitter(handleWidth=1)
    splitter.addWidget(left)
    splitter.addWidget(right)
    splitter.setSizes([round(share * 10_000) for share in (left_share, 1 - left_share)])  # it keeps their ratio
    return splitter


def name_chooser(name: str) -> QComboBox:
    """It keeps its width however long the names are."""
    chooser = QComboBox(minimumContentsLength=16, maxVisibleItems=20)
    chooser.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    chooser.setAccessibleName(name)
    return chooser


def section_tabs(name: str) -> QTabBar:
    tabs = QTabBar(expanding=False, drawBase=False, usesScrollButtons=True)
    tabs.setObjectName("sections")
    tabs.setAccessibleName(name)
    return tabs


def offer_tabs(tabs: QTabBar, titles: Sequence[str]) -> None:
    """The current tab stays so if it is among them."""
    if list(titles) == [*map(tabs.tabText, range(tabs.count()))]:
        return
    current = tabs.tabText(tabs.currentIndex())
    with QSignalBlocker(tabs):
        while tabs.count():
            tabs.removeTab(0)
        for title in titles:
            tabs.addTab(title)
        tabs.setCurrentIndex(titles.index(current) if current in titles else 0)
