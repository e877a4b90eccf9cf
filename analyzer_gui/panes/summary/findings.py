"""The findings as rich text. A link's number is its finding's place."""

from analyzer_gui import markup
from trace_store.analysis.explain.model import Explanation, Finding
from trace_store.units import format_duration

_LONGEST = 1200
_INDENT = 20


def findings_text(explanation: Explanation) -> str:
    wall_ns = max(1, explanation.end_ns - explanation.start_ns)
    text = "".join(_entry(place, finding, wall_ns) for place, finding in enumerate(explanation.findings))
    if not text:
        text = "<p>None of the problems that gpulane looks for costs noticeable time here.</p>"
    notes = [markup.escaped(caveat, _LONGEST) for caveat in explanation.caveats]
    notes += ["Savings are modelled, and may overlap."] * any(finding.saving_ns for finding in explanation.findings)
    return text + "".join(f'<p style="margin:6px 0 0 0">{markup.inked(note)}</p>' for note in notes)


def _entry(place: int, finding: Finding, wall_ns: int) -> str:
    saving = ""
    if finding.saving_ns:
        share = markup.inked(f"{finding.saving_ns / wall_ns:.0%}")
        saving = f"{markup.inked('saves')} <b>≈ {format_duration(finding.saving_ns)}</b>  {share}"
    link = f'<a href="#{place}" style="text-decoration:none"><b>{markup.escaped(finding.title)}</b></a>'
    example = f'<a href="#{place}" style="text-decoration:none">Show&nbsp;an&nbsp;example</a>'
    step = f"{markup.inked('Next step:')} {markup.escaped(finding.next_step, _LONGEST)}"
    indented = f'<p style="margin:1px 0 0 {_INDENT}px">'
    return (
        f'<table width="100%" cellspacing="0" cellpadding="0" style="margin-top:{10 * bool(place)}px"><tr>'
        f'<td width="{_INDENT}">{markup.inked(str(place + 1))}</td><td>{link}</td>'
        f'<td align="right" style="white-space:pre">  {saving}</td></tr></table>'
        f"{indented}{markup.escaped(finding.evidence, _LONGEST)} {example}</p>{indented}{step}</p>"
    )
