"""The estimators that solve the Lasso on patches."""
