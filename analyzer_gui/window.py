"""The Platform Analyzer's window."""

from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QByteArray, QMetaObject, QObject, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QStackedWidget, QTabWidget, QWidget

from analyzer_gui import dialogs, markup
from analyzer_gui.actions import Actions
from analyzer_gui.document import Document
from analyzer_gui.keys import KeysDialog
from analyzer_gui.pages import WelcomePage
from analyzer_gui.panes.base import Pane
from analyzer_gui.panes.compare import ComparePane
from analyzer_gui.panes.details import DetailsPane
from analyzer_gui.panes.events import EventsPane
from analyzer_gui.panes.hardware_events.pane import HardwareEventsPane
from analyzer_gui.panes.legend import LegendPane
from analyzer_gui.panes.notes import BookmarksPane, DiagnosticsPane
from analyzer_gui.panes.source.pane import SourcePane
from analyzer_gui.panes.statistics import StatisticsPane
from analyzer_gui.panes.summary.pane import SummaryPane
from analyzer_gui.panes.traces import TracesPane
from analyzer_gui.search_bar import SearchBar
from analyzer_gui.state.saved import Settings, ThemeChoice, remember_trace
from analyzer_gui.tabs import Tabs
from analyzer_gui.theme import apply_theme, icon
from analyzer_gui.timeline.widget import Timeline
from trace_store.analysis.kernel_launches import inspected_launches
from trace_store.errors import GpulaneError
from trace_store.hardware_events import has_events

_TITLE = "gpulane Platform Analyzer"
_GROUPS = (
    ("Traces", "Legend"),
    ("Statistics", "Summary", "Events", "Source", "Hardware Events", "Compare", "Diagnostics"),
    ("Details", "Bookmarks"),
)
_LEGEND_LETTERS, _DETAILS_SHARE = 33, 0.24  # the widths of the outer groups
_BOTTOM = Qt.DockWidgetArea.BottomDockWidgetArea


class Window(QMainWindow):
    """With `remember`, the settings and each trace's view are read at the start and saved at the end."""

    def __init__(self, settings: Settings, remember: bool = True) -> None:
        apply_theme(settings.theme)
        super().__init__()
        self.settings, self._remember = settings, remember
        self._connections: list[QMetaObject.Connection] = []
        self._layout_with_panes = self._layout_before_enlarging = QByteArray()
        self.setWindowIcon(icon("gpulane"))
        self.setAcceptDrops(True)
        self.tabs, self.welcome, self.search = Tabs(remember), WelcomePage(), SearchBar()
        self._centre = QStackedWidget()
        self._centre.addWidget(self.welcome)
        self._centre.addWidget(self.tabs)
        self.setCentralWidget(self._centre)

        self.traces, self.legend = TracesPane(settings), LegendPane()
        self.statistics, self.events, self.diagnostics = StatisticsPane(), EventsPane(), DiagnosticsPane()
        self.details, self.bookmarks = DetailsPane(), BookmarksPane()
        self.panes: list[Pane] = [self.traces, self.legend, self.statistics, self.events, self.diagnostics]
        self.summary, self.source, self.hardware_events = SummaryPane(), SourcePane(), HardwareEventsPane()
        self.compare = ComparePane(self.tabs.documents)
        self.panes += [self.details, self.bookmarks, self.summary, self.source, self.hardware_events, self.compare]
        self.docks = {pane.title: self._dock(pane) for pane in self.panes}
        self.setDockOptions(self.dockOptions() | self.DockOption.GroupedDragging | self.DockOption.AllowNestedDocks)
        self.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.commands = Actions(self)

        self.resize((self.screen().availableSize() * 0.92).boundedTo(QSize(1680, 1050)))
        self.restoreGeometry(QByteArray(settings.geometry))
        self.arrange_panes()
        self._needs_sizing = not self.restoreState(QByteArray(settings.docks))
        self.tabs.currentChanged.connect(self._follow_current)
        self.tabs.opened.connect(self._adopt)
        self.welcome.button.clicked.connect(self.ask_for_traces)
        self.compare.baseline_wanted.connect(self.ask_for_baseline)
        self.tabs.changed.connect(self.compare.invalidate)
        self.details.source_wanted.connect(lambda: self.focus_pane("Source"))
        self.source.room_wanted.connect(self._enlarge_panes)
        self.traces.trace_chosen.connect(self.open)
        self.legend.name_chosen.connect(lambda name: self.search.look_for(name, "exact"))
        self.search.left.connect(self.commands["Timeline"].trigger)
        QApplication.styleHints().colorSchemeChanged.connect(self._restyle)
        self._follow_current()

    @property
    def document(self) -> Document | None:
        return self.tabs.timeline.document if self.tabs.timeline else None

    def open(self, path: Path) -> None:
        dialogs.attempt(self, lambda: self.tabs.open(path))

    def ask_for_traces(self) -> None:
        dialogs.ask_files(self, self.document.path.parent if self.document else Path(), self.open)

    def ask_for_baseline(self) -> None:
        def open_behind(path: Path) -> None:
            shown = self.tabs.currentWidget()
            self.open(path)
            self.tabs.setCurrentWidget(shown)
            self.compare.choose_baseline(path)
            self.focus_pane("Compare")

        dialogs.ask_files(self, self.document.path.parent if self.document else Path(), open_behind)

    def ask_where_to_export(self, suffix: str, timeline: Timeline) -> None:
        document = timeline.document
        dialogs.ask_output(
            self, "Export Trace", document.output_path(""), suffix, lambda path: self.tabs.export(document, path)
        )

    def close_tab(self) -> None:
        if self.tabs.count():
            self.tabs.close_page(self.tabs.currentWidget())

    def switch_tab(self, step: int) -> None:
        self.tabs.setCurrentIndex((self.tabs.currentIndex() + step) % max(1, self.tabs.count()))

    def show_keys(self) -> None:
        dialogs.open_once(KeysDialog(self, self.commands.menus, self.events.table))

    def choose_theme(self, choice: ThemeChoice) -> None:
        self.settings.theme = choice
        self._restyle()

    def focus_pane(self, title: str) -> None:
        dock = self.docks[title]
        dock.show()
        dock.raise_()
        dock.activateWindow()
        dock.widget().setFocus()

    def _enlarge_panes(self, wanted: bool) -> None:
        """Gives Source, and the panes in its tabs, most of the window."""
        dock = self.docks["Source"]
        group = [dock, *self.tabifiedDockWidgets(dock)]
        front = next((own for own in group if not own.visibleRegion().isEmpty()), None)
        if wanted:
            self._layout_before_enlarging = self.saveState()
            for other in set(self.docks.values()) - set(group):
                other.hide()
            self.resizeDocks([dock], [self.height() * 3 // 4], Qt.Orientation.Vertical)
        else:
            self.restoreState(self._layout_before_enlarging)
        if front:
            front.raise_()

    def toggle_panes(self) -> None:
        self.source.enlarge.setChecked(False)
        hidden = all(dock.isHidden() for dock in self.docks.values())
        if hidden and self._layout_with_panes:
            self.restoreState(self._layout_with_panes)
        elif hidden:
            self.arrange_panes()
        else:
            self._layout_with_panes = self.saveState()
            for dock in self.docks.values():
                dock.hide()

    def arrange_panes(self) -> None:
        self.source.enlarge.setChecked(False)
        for dock in self.docks.values():
            dock.setFloating(False)
            self.removeDockWidget(dock)
        for first, *_ in _GROUPS:
            self.addDockWidget(_BOTTOM, self.docks[first], Qt.Orientation.Horizontal)
        for first, *others in _GROUPS:
            for title in others:
                self.tabifyDockWidget(self.docks[first], self.docks[title])
        for dock in self.docks.values():
            dock.show()
        for first, *_ in _GROUPS:
            self.docks[first].raise_()
        self._size_panes()

    def _size_panes(self) -> None:
        bars = self.menuBar().sizeHint().height() + self.commands.toolbar.sizeHint().height()
        height = self.height() // 3 - bars - 4  # the timeline keeps two thirds of the window
        firsts = [self.docks[group[0]] for group in _GROUPS]
        left, right = self.fontMetrics().horizontalAdvance("x" * _LEGEND_LETTERS), round(_DETAILS_SHARE * self.width())
        self.resizeDocks(firsts, [left, self.width() - left - right, right], Qt.Orientation.Horizontal)
        self.resizeDocks(firsts, [height] * len(firsts), Qt.Orientation.Vertical)

    def _dock(self, pane: Pane) -> QDockWidget:
        dock = QDockWidget(pane.title, self)
        dock.setObjectName(pane.title)
        dock.setWidget(pane)
        dock.visibilityChanged.connect(pane.expose)
        for signal in (dock.visibilityChanged, dock.dockLocationChanged):
            signal.connect(self._retitle_docks_soon)
        return dock

    def _retitle_docks_soon(self) -> None:
        QTimer.singleShot(0, self, self._retitle_docks)

    def _retitle_docks(self) -> None:
        """A dock's tab names it and can drag it, so among tabs it needs no title bar."""
        for dock in self.docks.values():
            tabbed, blank = bool(self.tabifiedDockWidgets(dock)), dock.titleBarWidget()
            if tabbed and blank is None:
                dock.setTitleBarWidget(QWidget(dock, maximumHeight=0))
            elif not tabbed and blank is not None:
                dock.setTitleBarWidget(None)  # type: ignore[arg-type]
                blank.deleteLater()

    def _adopt(self, timeline: Timeline) -> None:
        self.settings.note_opened(timeline.document.path)
        if self._remember:
            remember_trace(timeline.document.path)
        timeline.lanes.menu_wanted.connect(lambda point: self.commands.context_menu.popup(point))
        timeline.headers.menu_wanted.connect(lambda point: self.commands.menus["Tracks"].popup(point))
        timeline.lanes.opened.connect(self._show_source_of_selection)
        if self.tabs.count() == 1 and not self.traces.list.hasFocus():
            self.docks["Legend"].raise_()
        if self.isVisible() and timeline is self.tabs.timeline:
            self._raise_findings(timeline.document)

    def _raise_findings(self, document: Document) -> None:
        """A trace that was made for one pane opens on it."""
        if has_events(document.data):
            self.docks["Hardware Events"].raise_()
            if self.hardware_events.is_all_of(document):
                self.source.enlarge.setChecked(True)
        elif any(report.lines for report in inspected_launches(document.data).reports):
            self.docks["Source"].raise_()

    def _show_source_of_selection(self) -> None:
        if self.document and self.source.has_report_for(self.document):
            self.docks["Source"].show()
            self.docks["Source"].raise_()

    def _follow_current(self) -> None:
        document = self.document
        self._centre.setCurrentWidget(self.tabs if self.tabs.count() else self.welcome)
        self.setWindowTitle(f"{markup.readable(document.path.name)} – {_TITLE}" if document else _TITLE)
        warnings = sum(found.severity == "warning" for found in document.data.manifest.diagnostics) if document else 0
        self.docks["Diagnostics"].setWindowTitle(f"Diagnostics ({warnings})" if warnings else "Diagnostics")
        if not self.tabs.count():
            self.docks["Traces"].raise_()
        self.search.follow(document)
        for pane in self.panes:
            pane.follow(document)
        for connection in self._connections:
            QObject.disconnect(connection)
        signals = (document.moved, document.selected, document.marked, document.arranged) if document else ()
        self._connections = [signal.connect(self._update_commands) for signal in signals]
        self._update_commands()

    def _update_commands(self) -> None:
        self.commands.update_for(self.document)

    def _restyle(self) -> None:
        apply_theme(self.settings.theme)
        for pane in self.panes:
            pane.follow(self.document)

    def showEvent(self, event: QShowEvent) -> None:
        self._retitle_docks()
        if self._needs_sizing:
            self._needs_sizing = False
            self._size_panes()
            self.docks["Legend" if self.tabs.count() else "Traces"].raise_()
        if self.document and not event.spontaneous():
            self._raise_findings(self.document)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.setDropAction(Qt.DropAction.CopyAction)  # to accept a move would let the source delete the file
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self.open(Path(url.toLocalFile()))

    def closeEvent(self, event: QCloseEvent) -> None:
        self.source.enlarge.setChecked(False)
        self.settings.geometry, self.settings.docks = bytes(self.saveGeometry().data()), bytes(self.saveState().data())
        self.tabs.close_all()
        if self._remember:
            self.settings.recent = Settings.load().recent  # captures have joined it meanwhile
            with suppress(OSError, GpulaneError):  # a read-only home must not keep the window open
                self.settings.save()
