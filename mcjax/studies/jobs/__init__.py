"""What a study can ask to be computed. `_contract` says what every kind of job offers."""
