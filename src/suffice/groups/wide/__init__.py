"""One large grouping beside many coefficients, integrated out on their block matrices."""
