"""An export's report.html."""
