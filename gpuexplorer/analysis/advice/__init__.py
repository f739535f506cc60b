"""Which protocol to send a buffer by: what the libraries' rules pick, and what is fastest."""

from gpuexplorer.analysis.advice.advice import Advice, advise

__all__ = ["Advice", "advise"]
