"""The HUD, hotkeys and notifications: on X11 for real, and for Wayland against a stand-in for the portal."""

import sys

import pytest
from Xlib.display import Display

from collectors.live.protocol import Capture, CaptureFailed, CaptureLaunches, Ended, Saved
from collectors.profile import Keys, Profile
from tests.monitor.desktop import HERE, until
from tests.monitor.stand_ins import Service, sender_of

HOTKEY = Capture(reason="hotkey")
PORTAL, SHORTCUTS = "/org/freedesktop/portal/desktop", "org.freedesktop.portal.GlobalShortcuts"
NOTIFICATIONS = "org.freedesktop.Notifications"


@pytest.fixture
def window(screen, pocl, home):
    """Starts a program with a window. Returns its process id, and a function that gives what it has printed."""

    def start(*options):
        log = home / f"printed{len(list(home.iterdir()))}"
        with log.open("w") as file:
            command = [sys.executable, HERE / "workload.py", "--window", *options]
            return screen.start(*command, env=screen.environment(), stdout=file).pid, log.read_text

    return start


@pytest.fixture
def hud(drive, script, screen):
    def start(pid=1 << 30, profile=None, **environment):
        started = drive("analyzer_gui.live", script.path, "--hud", **environment)
        script.greet(pid, profile)
        started.wait("[globals().update(hud=w) for w in QApplication.allWidgets() if type(w).__name__ == 'Hud']")
        return started

    return start


def test_the_key_works_with_the_focus_only_and_is_taken_from_nobody(window, hud, script, screen):
    pid, printed = window()
    _, printed_by_other = window("--title", "Browser")
    overlay = hud(pid)
    screen.focus("^Browser$")
    screen.xdotool("key", "ctrl+shift+t")
    until(lambda: f"key {ord('t')}" in printed_by_other())
    overlay.ask("hud._x11._drain()")
    screen.focus("^Workload$")
    screen.xdotool("key", "ctrl+t", "ctrl+alt+shift+t", "ctrl+shift+F8")
    overlay.wait("hud.mode == 'minimal'")
    assert script.requests() == []

    screen.xdotool("key", "ctrl+shift+t", "Num_Lock", "Caps_Lock", "ctrl+shift+t", "Num_Lock", "Caps_Lock")
    screen.xdotool("key", "ctrl+shift+F9", "ctrl+shift+F8")
    overlay.wait("hud.mode == 'hidden' and not hud.isVisible()")
    assert script.requests() == [HOTKEY] * 3
    until(lambda: printed().count(f"key {ord('t')}\n") == 4)


def test_over_a_fullscreen_program_that_grabs_the_keyboard(window, hud, script, screen):
    pid, printed = window("--fullscreen", "--grab")
    overlay = hud(pid)
    screen.focus("^Workload$")
    until(lambda: "grabbed" in printed() and screen.area("gpulane HUD")[:2] == (12, 12))
    display = Display(screen.display)
    number = overlay.ask("hud.winId()")
    until(
        lambda: (
            [w.id for w in display.screen().root.query_tree().children if w.get_attributes().map_state][-1] == number
        )
    )
    display.close()
    assert overlay.ask("hud.grab().toImage().pixelColor(5, 20).alphaF()") == pytest.approx(0.82, abs=0.01)
    overlay.click("hud")
    until(lambda: "clicked" in printed())
    screen.xdotool("key", "ctrl+shift+t")
    assert until(script.requests) == [HOTKEY]


def test_the_hud_follows_its_window_and_does_not_cover_others(window, hud, screen):
    hud(window()[0])
    window("--title", "Browser")
    program, browser = screen.focus("^Workload$"), screen.focus("^Browser$")
    screen.xdotool("windowmove", "--sync", browser, 700, 300, "windowmove", "--sync", program, 40, 60)
    until(lambda: screen.area("gpulane HUD")[:2] == tuple(edge + 12 for edge in screen.area("^Workload$")[:2]))
    screen.xdotool("windowmove", browser, 30, 50)
    until(lambda: not screen.windows("gpulane HUD"))
    screen.focus("^Workload$")
    until(lambda: screen.windows("gpulane HUD"))
    screen.xdotool("windowminimize", program)
    until(lambda: not screen.windows("gpulane HUD"))


def test_for_a_program_with_no_window_chosen_keys_work_anywhere_until_it_ends(hud, script, screen):
    overlay = hud(profile=Profile(keys=Keys(capture=["Alt+Super+1", "Pause"], hud=[])))
    left, top, width, _ = screen.area("gpulane HUD")
    assert (left + width, top) == (1400 - 12, 48)
    screen.xdotool("key", "ctrl+shift+t", "super+alt+1", "Pause")
    until(lambda: len(script.requests()) == 2)
    script.send(Ended(status=0))
    assert overlay.process.wait(60) == 0
    assert script.requests() == [HOTKEY] * 2


def test_copying_in_another_window_captures_no_launches(window, hud, script, screen):
    _, printed_by_terminal = window("--title", "Terminal")
    overlay = hud()
    screen.focus("^Terminal$")
    screen.xdotool("key", "ctrl+shift+c", "ctrl+shift+F8")
    overlay.wait("hud.mode == 'minimal'")
    until(lambda: f"key {ord('c')}" in printed_by_terminal())
    assert script.requests() == []
    screen.xdotool("key", "ctrl+shift+F7")
    assert until(script.requests) == [CaptureLaunches(reason="hotkey")]


def test_the_huds_and_notifications_of_two_processes_do_not_overlap(hud, script):
    overlays = []
    for text in ("a long reason " * 20, "a short one"):
        overlays.append(hud())
        script.send(CaptureFailed(text=text))
        overlays[-1].wait("hud.isVisible() and one('Toast')")
    (left, _, _, _), (other_left, _, width, _) = (one.ask("hud.geometry().getRect()") for one in overlays)
    assert other_left + width < left
    (_, top, _, _), (_, other_top, _, height) = (one.ask("one('Toast').geometry().getRect()") for one in overlays)
    assert other_top + height < top


def respond(portal, call, code, **results):
    """The signal comes before the reply, which the spec allows."""
    request = f"{PORTAL}/request/{sender_of(call)[1:].replace('.', '_')}/{call.body[-1]['handle_token'][1]}"
    portal.emit("org.freedesktop.portal.Request.Response", "ua{sv}", code, results, path=request)
    portal.reply(call, "o", request)


def begin_binding(portal):
    portal.refuse(portal.expect("org.freedesktop.host.portal.Registry.Register", "sa{sv}"))
    call = portal.expect(f"{SHORTCUTS}.CreateSession", "a{sv}")
    session = f"{PORTAL}/session/1_1/{call.body[0]['session_handle_token'][1]}"
    respond(portal, call, 0, session_handle=("s", session))
    return session, portal.expect(f"{SHORTCUTS}.BindShortcuts", "oa(sa{sv})sa{sv}")


def test_on_wayland_the_portal_gives_the_keys(hud, script, bus_address):
    with Service(bus_address, "org.freedesktop.portal.Desktop", PORTAL) as portal:
        overlay = hud(WAYLAND_DISPLAY="stand-in", DBUS_SESSION_BUS_ADDRESS=bus_address)
        session, call = begin_binding(portal)
        assert call.body[0] == session
        names = {properties["preferred_trigger"][1]: name for name, properties in call.body[1]}
        assert list(names) == ["CTRL+SHIFT+F9", "CTRL+SHIFT+F8", "CTRL+SHIFT+F7"]
        capture, cycle, _ = names.values()
        respond(portal, call, 0, shortcuts=("a(sa{sv})", [(capture, {"trigger_description": ("s", "Meta+C")})]))
        overlay.wait("hud.hint == 'Meta+C captures'")
        for handle, name in ((f"{session}_other", capture), (session, capture), (session, cycle)):
            portal.emit(f"{SHORTCUTS}.Activated", "osta{sv}", handle, name, 0, {})
        overlay.wait("hud.mode == 'minimal'")
        assert script.requests() == [HOTKEY]


@pytest.mark.parametrize("has_portal", [True, False])
def test_what_the_compositor_does_not_allow_is_said(hud, bus_address, has_portal):
    with Service(
        bus_address, "org.freedesktop.portal.Desktop" if has_portal else "org.example.Other", PORTAL
    ) as portal:
        overlay = hud(WAYLAND_DISPLAY="stand-in", DBUS_SESSION_BUS_ADDRESS=bus_address)
        if has_portal:
            respond(portal, begin_binding(portal)[1], 1)
        said = overlay.wait("one('Toast') and texts()")
        assert ("declined" if has_portal else "org.freedesktop.portal.Desktop") in said
        assert "gpulane capture" in said


def test_the_desktops_notification_opens_the_trace(hud, script, screen, bus_address, home):
    (trace := home / "new.json").write_text('[{"name": "a", "ph": "X", "ts": 0, "dur": 1, "pid": 1, "tid": 1}]')
    with Service(bus_address, NOTIFICATIONS, "/org/freedesktop/Notifications") as service:
        hud(DBUS_SESSION_BUS_ADDRESS=bus_address)
        trace.touch()
        script.send(Saved(path=str(trace), reason="hotkey", summary="1 <call>"))
        service.reply(service.expect(f"{NOTIFICATIONS}.GetCapabilities", ""), "as", ["actions", "body-markup"])
        call = service.expect(f"{NOTIFICATIONS}.Notify", "susssasa{sv}i")
        assert call.body[4].startswith("1 &lt;call&gt;")
        service.reply(call, "u", 7)
        service.emit(f"{NOTIFICATIONS}.ActionInvoked", "us", 7, call.body[5][0])
        until(lambda: screen.windows("new.json .* Platform Analyzer"))
