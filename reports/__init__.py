"""Tables, figures and pages. A run's report is made from its record alone."""
