"""The search for the instance that breaks or saturates a bound."""
