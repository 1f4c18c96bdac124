"""Lower bounds on mutual information, from predictive models scored on held-out rows."""
