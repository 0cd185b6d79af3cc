"""What `simulate` returns, and how results are stored, recognised, joined and resumed."""
