"""Looking at a net or a run: check, summary, drawings, plots and progress."""
