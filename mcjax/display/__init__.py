"""Tables and remarks for a reader: as plain text, as HTML and as LaTeX."""
