"""What every study is made of: its plan, its jobs and its report."""
