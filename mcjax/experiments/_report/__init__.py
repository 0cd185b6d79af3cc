"""A batch's findings as a page, as figures and as tables."""
