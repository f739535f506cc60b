"""Whether a snapshot's figures are right, and if not, which part is to blame."""

from gpuexplorer.analysis.diagnosis.findings import Diagnosis, Finding, Severity, Unchecked
from gpuexplorer.analysis.diagnosis.verdict import diagnose

__all__ = ["Diagnosis", "Finding", "Severity", "Unchecked", "diagnose"]
