"""Update rules, step sizes and projections."""
