"""The facts and checks of XGBoost."""
