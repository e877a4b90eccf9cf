"""Controls in the top rows of the Summary and Hardware Events panes."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QComboBox, QTabBar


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
