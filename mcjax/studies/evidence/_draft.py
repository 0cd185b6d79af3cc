"""The findings, curves and notes that a study gathers while it concludes."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from mcjax.stats import RELATIVE_ERROR, Finding
from mcjax.studies.evidence._gaps import note_on_rounding
from mcjax.studies.evidence._summary import Outcome, Summary, tally
from mcjax.studies.framework._report import Curve, Report


@dataclass
class Draft:
    """A report in the making."""

    findings: dict[str, Finding] = field(default_factory=dict)
    curves: dict[str, dict[str, Curve]] = field(default_factory=lambda: defaultdict(dict))
    notes: list[str] = field(default_factory=list)

    def report(self, *outcomes: Outcome) -> Report:
        """The finished report, with the notes that the simulations themselves call for."""
        runs, diverged = np.sum([tally(outcome) for outcome in outcomes], axis=0)
        notes = list(self.notes)
        if diverged:
            notes.append(f"{diverged:,} of {runs:,} runs diverged and count as +inf.")
        notes += dict.fromkeys(filter(None, map(note_on_rounding, outcomes)))
        if isinstance(outcomes[0], Summary):
            notes.append(
                f"Quantiles come from histograms, right to {RELATIVE_ERROR:.1%}; "
                "crossings are exact."
            )
        return Report(self.findings, dict(self.curves), tuple(notes))
