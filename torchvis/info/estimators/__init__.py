"""The estimators behind the information measures."""
