"""The findings as rich text. A link's number is its finding's place."""

from analyzer_gui import markup
from trace_store.analysis.explain.model import Explanation, Finding
from trace_store.units import format_duration

_LONGEST = 1200


def findings_text(explanation: Explanation) -> str:
    wall_ns = max(1, explanation.end_ns - explanation.start_ns)
    rows = "".join(_rows(place, finding, wall_ns) for place, finding in enumerate(explanation.findings))
    text = f'<table width="100%" cellspacing="0" cellpadding="1">{rows}</table>'
    if not rows:
        text = "<p>None of the problems that gpulane looks for costs noticeable time here.</p>"
    notes = [markup.escaped(caveat, _LONGEST) for caveat in explanation.caveats]
    notes += ["Savings are modelled, and may overlap."] * any(finding.saving_ns for finding in explanation.findings)
    return text + "".join(f'<p style="margin:6px 0 0 0">{markup.inked(note)}</p>' for note in notes)


def _rows(place: int, finding: Finding, wall_ns: int) -> str:
    above, saving = f"padding-top:{10 * bool(place)}px", ""
    if finding.saving_ns:
        share = markup.inked(f"{finding.saving_ns / wall_ns:.0%}")
        saving = f"{markup.inked('saves')} <b>≈ {format_duration(finding.saving_ns)}</b>  {share}"
    link = f'<a href="#{place}" style="text-decoration:none"><b>{markup.escaped(finding.title)}</b></a>'
    example = f'<a href="#{place}" style="text-decoration:none">Show&nbsp;an&nbsp;example</a>'
    step = f"{markup.inked('Next step:')} {markup.escaped(finding.next_step, _LONGEST)}"
    return (
        f'<tr><td style="{above}; padding-right:6px">{markup.inked(str(place + 1))}</td>'
        f'<td width="100%" style="{above}">{link}</td>'
        f'<td align="right" style="{above}; white-space:pre">{saving}</td></tr>'
        f'<tr><td></td><td colspan="2">{markup.escaped(finding.evidence, _LONGEST)} {example}</td></tr>'
        f'<tr><td></td><td colspan="2">{step}</td></tr>'
    )
